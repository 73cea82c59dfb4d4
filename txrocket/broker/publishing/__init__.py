"""How messages get in: admission, sends, transactions, and request and reply."""
