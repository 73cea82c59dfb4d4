"""What a member of an elected set does with requests that only the master can serve."""
