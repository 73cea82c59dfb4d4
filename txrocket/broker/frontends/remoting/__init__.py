"""RocketMQ's 4.x protocol."""
