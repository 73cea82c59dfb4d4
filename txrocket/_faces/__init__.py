"""A former place of `txrocket.client.threaded`."""
