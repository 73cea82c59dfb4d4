"""Builds the Java side, and runs servers and clients as subprocesses on loopback."""
