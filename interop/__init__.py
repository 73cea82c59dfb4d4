"""Apache's own clients and servers, run against txrocket."""
