"""What operators do, over the protocol and so for Apache's brokers too. Private."""
