"""The client on a reactor in a thread: what `txrocket.aio` and `txrocket.blocking` share."""
