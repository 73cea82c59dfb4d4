"""Large messages, stuck peers and many held pulls."""

CASES = []
