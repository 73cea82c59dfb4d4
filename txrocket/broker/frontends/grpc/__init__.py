"""The gRPC protocol of RocketMQ 5. Only `port` is imported before a client comes."""
