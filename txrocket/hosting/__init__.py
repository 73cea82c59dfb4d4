"""What makes a server a process: twistd, live settings and the monitoring port."""
