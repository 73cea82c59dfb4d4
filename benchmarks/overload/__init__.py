"""Loads that once made a broker run out of memory or stop answering, each at two sizes."""
