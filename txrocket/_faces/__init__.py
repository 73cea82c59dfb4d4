"""What `txrocket.aio` and `txrocket.blocking` are made of. Private to txrocket."""
