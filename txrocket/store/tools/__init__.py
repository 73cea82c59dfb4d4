"""Checking and repairing a stopped store."""
