"""Static pairs, or an elected set, under load while nodes fail."""
