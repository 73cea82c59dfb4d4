"""What makes a server a process: twistd, signals, live settings and the monitoring port."""
