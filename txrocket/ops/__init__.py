"""What operators do, over the protocol and so for either make of broker. Private."""
