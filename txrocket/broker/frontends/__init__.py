"""The protocols. Each translates its requests into calls of the broker's services."""
