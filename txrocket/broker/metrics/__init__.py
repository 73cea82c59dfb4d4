"""What a broker counts, and what it reports of itself."""
