"""The broker, one module a concern. Private to txrocket."""
