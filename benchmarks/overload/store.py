"""Many queues and few open files."""

CASES = []
