"""Pop: the broker hands out single messages, hides them, and takes an acknowledgement for each."""
