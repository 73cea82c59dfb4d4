"""Consuming by pop, where the broker keeps track of each message."""
