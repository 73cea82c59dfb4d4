"""The web console and its `/metrics`, over `ops`. Private to txrocket."""
