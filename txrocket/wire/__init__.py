"""Bytes to values and back, with no I/O. Private to txrocket."""
