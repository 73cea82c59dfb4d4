"""The roots of txrocket's exceptions."""


class RocketError(Exception):
    """Base of every error that txrocket raises on purpose."""


class StartError(RocketError):
    """A server cannot start. The text is one line for its operator."""


class InvalidArgument(RocketError, ValueError):
    """Found before anything was sent."""


class NotRunning(RocketError):
    """The client has not been started, or has been stopped."""


class TopicNotFound(RocketError):
    pass


class NotSupported(RocketError):
    """The broker lacks what was asked for, or would have ignored it."""


class UndecodableBody(RocketError):
    pass


class Refusal(RocketError):
    """A request answered with a failure code. Handlers raise it; requesters catch it."""

    def __init__(self, code: int, remark: str) -> None:
        super().__init__(code, remark)
        self.code = code
        self.remark = remark

    def __str__(self) -> str:
        return self.remark


class HandleExpired(Refusal):
    """A popped message is no longer this consumer's to answer for, and may come again."""


class Unanswered(RocketError):
    """No response came. Unless the subclass says otherwise, the peer may have acted."""


class Retry(Exception):
    """A handler raises it to have its message again later. It counts as one of the retries.

    Args:
        after: Seconds from now. Without it, the consumer's `backoff` decides.
    """

    def __init__(self, after: float | None = None) -> None:
        if after is not None and not after >= 0:
            raise InvalidArgument(f"a retry comes after 0 seconds or more, not after {after}")
        super().__init__(after)
        self.after = after

    def __str__(self) -> str:
        return "to be tried again" + ("" if self.after is None else f" after {self.after:g} s")


class GiveUp(Exception):
    """A handler raises it to send its message to the dead letters at once.

    Args:
        reason: Why, for whoever finds the dead letter.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
