"""Many topics, groups and offsets, and questions about all of them."""

CASES = []
