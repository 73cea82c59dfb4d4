"""What follows from the log and can be rebuilt: consume queues and the key index."""
