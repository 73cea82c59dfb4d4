"""What a store says when it cannot do as asked."""

from txrocket._errors import Refusal
from txrocket.wire.codes import ResponseCode


class StoreUnavailable(Refusal):
    """The disk is full or failing. Producers take this code as a cue to try another broker."""

    def __init__(self, remark: str) -> None:
        super().__init__(ResponseCode.SERVICE_NOT_AVAILABLE, remark)


class QueueFileMissing(StoreUnavailable):
    """Readers stay where they are, as skipping would lose what a restart can rebuild."""
