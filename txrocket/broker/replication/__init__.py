"""Replication: what a master sends, what a slave copies, and a slave becoming master."""
