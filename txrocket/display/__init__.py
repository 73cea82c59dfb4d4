"""Messages, times and sizes as text for people and their scripts."""
