"""RocketMQ 4.x in Python on Twisted."""

from txrocket._errors import RocketError

__all__ = ["RocketError"]
__version__ = "0.1.0"
