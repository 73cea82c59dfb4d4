"""Two replicated pairs and two name servers under load, while nodes fail."""
