"""Who is connected: sessions, their rights, and the members of each group."""
