"""Requests and responses over TCP, for both ends of a connection. Private to txrocket."""
