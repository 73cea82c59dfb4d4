"""Access control: accounts, their files, and the guard in front of handlers. Private."""
