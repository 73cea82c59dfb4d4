"""Apache's conf files and keys, read into typed configuration classes."""
