"""The roots of txrocket's exceptions."""

# SYSTEM_BUSY, the three shortfalls of a disk or a slave, and SERVICE_NOT_AVAILABLE.
_PASSING_CODES = frozenset({2, 10, 11, 12, 14})


class RocketError(Exception):
    """The base of every error that txrocket raises on purpose."""

    @property
    def retriable(self) -> bool:
        """Whether the cause is likely to pass, so that the same call is worth making later."""
        return False


class StartError(RocketError):
    """A server cannot start. The text is one line for its operator."""


class InvalidArgument(RocketError, ValueError):
    """An argument or a message is wrong. That was found before anything was sent."""


class NotRunning(RocketError):
    """The client has not been started, or has been stopped."""


class TopicNotFound(RocketError):
    """No broker that the name servers know of has the topic."""


class TopicUnavailable(TopicNotFound):
    """The topic cannot be used at present, as its brokers are down or take no writes.

    Name servers forget a topic with its last broker, so it may also be one that never existed.
    """

    @property
    def retriable(self) -> bool:
        """It is always true."""
        return True


class NotSupported(RocketError):
    """The broker lacks what was asked for, or would have ignored it."""


class UndecodableBody(RocketError):
    """A message's body cannot be decompressed, or does not fit the type that was asked for."""


class TransactionConflict(RocketError):
    """A transaction's message met another fate than its block asked for.

    The block's own work is over, so do not repeat it. Send the message again, or make up for it.

    Args:
        text: What happened, for a person to read.
        message_id: The id of the transaction's message.
        is_committed: True if the message is delivered although the block raised. False if it is
            not delivered although the block ended well.
    """

    def __init__(self, text: str, message_id: str, is_committed: bool) -> None:
        super().__init__(text, message_id, is_committed)
        self.message_id = message_id
        self.is_committed = is_committed

    def __str__(self) -> str:
        return str(self.args[0])


class Refusal(RocketError):
    """A server answered a request with a failure code.

    Args:
        code: RocketMQ's response code, such as 13 for an illegal message or 16 for a missing right.
        remark: The server's explanation.
    """

    def __init__(self, code: int, remark: str) -> None:
        super().__init__(code, remark)
        self.code = code
        self.remark = remark

    def __str__(self) -> str:
        return self.remark

    @property
    def retriable(self) -> bool:
        """It is true if the server is busy or not serving, or a disk or a slave fell behind."""
        return self.code in _PASSING_CODES


class HandleExpired(Refusal):
    """A popped message is no longer this consumer's to answer for, and may come again.

    Args:
        code: RocketMQ's response code.
        remark: The server's explanation.
    """


class Unanswered(RocketError):
    """No response came. The server may have done what was asked, so a message may be stored."""

    @property
    def retriable(self) -> bool:
        """It is true unless a certificate was refused. Sending again may store a second copy."""
        return True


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
