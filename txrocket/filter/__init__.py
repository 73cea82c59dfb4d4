"""Subscription expressions, with no I/O. Private to txrocket."""
