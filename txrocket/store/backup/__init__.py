"""Copies a store's files into a backup, whether or not its broker runs, and back again."""
