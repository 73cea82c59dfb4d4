"""How a request can go unanswered. An answer that says no is a `Refusal`."""

from txrocket._errors import Unanswered


class RequestTimedOut(Unanswered):
    pass


class Disconnected(Unanswered):
    pass


class Untrusted(Disconnected):
    """One end has refused the other's certificate, so trying again is of no use."""

    @property
    def retriable(self) -> bool:
        return False


class Unreachable(Unanswered):
    """No connection could be made, so the request was not sent."""


class PortClosed(Unreachable):
    """The host answered, and nothing listens there."""


class TooManyRequests(Unanswered):
    """The connection already has its limit of open requests, so this one was not sent."""
