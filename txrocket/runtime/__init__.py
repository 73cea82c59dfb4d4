"""What any part runs on: the clock, the disk, threads, and ways to wait."""
