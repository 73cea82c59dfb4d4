"""How messages get out: pulls, long polling, filters, retries and look-ups."""
