"""What only a real process, on a real file system, can show."""
