"""Roles: what a master sends, what a slave copies, and going from one to the other.

No other part of a broker knows which role it has.
"""
