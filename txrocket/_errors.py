"""The roots of txrocket's exceptions."""


class RocketError(Exception):
    """Base of every error that txrocket raises on purpose."""


class StartError(RocketError):
    """A server cannot start. The text is one line for its operator."""
