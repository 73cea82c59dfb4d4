"""Replica sets whose members elect their master."""
