"""A gRPC server on the reactor. It carries calls, and knows nothing of what they mean."""
