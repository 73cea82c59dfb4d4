"""Seeded histories of a whole broker on a disk that fails and loses power, judged by a model."""
