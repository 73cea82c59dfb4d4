"""The commit log: its files, syncing them, and reading them from end to end."""
