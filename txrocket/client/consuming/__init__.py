"""The consumers and their parts. Programs import them from `txrocket.client`."""
