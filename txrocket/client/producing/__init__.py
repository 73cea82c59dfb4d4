"""The producer and its parts. Programs import it from `txrocket.client`."""
