"""What can be wrong with bytes or requests."""

from txrocket._errors import Refusal, RocketError
from txrocket.wire.codes import ResponseCode


class Malformed(RocketError):
    """Bytes that are not the frame, body or record they claim to be."""


class IllegalMessage(Refusal):
    """A message that no retry will get stored."""

    def __init__(self, remark: str) -> None:
        super().__init__(ResponseCode.MESSAGE_ILLEGAL, remark)


class BadRequest(Refusal):
    """A request whose arguments make no sense. The protocol has only code 1 for these."""

    def __init__(self, remark: str) -> None:
        super().__init__(ResponseCode.SYSTEM_ERROR, remark)


def quoted(text: str, limit: int = 130) -> str:
    """A peer's text made fit for a remark or a log line: escaped, and cut to `limit`."""
    return repr(text) if len(text) <= limit else f"{text[:limit]!r}..."
