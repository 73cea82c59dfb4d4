"""Many members, locks, timers and transactions at once, and a slow consumer."""

CASES = []
