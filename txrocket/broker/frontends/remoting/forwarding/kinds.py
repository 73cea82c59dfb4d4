"""Which requests are passed on: those that only a master serves, and old routes still bring."""

from typing import Final

from txrocket.wire import pop_requests, requests
from txrocket.wire.requests import Request


def _by_code(*kinds: type[Request]) -> dict[int, type[Request]]:
    return {kind.code: kind for kind in kinds}


REPLIES: Final = _by_code(requests.SendReply, requests.SendReplyV2)
SENDS: Final = _by_code(requests.Send, requests.SendV2, requests.SendBatch) | REPLIES
# With no master to take these, the member's own term decides. Java would take an error from
# QueryOffset to mean that the group is new.
OFFSETS: Final = _by_code(requests.QueryOffset, requests.CommitOffset)
FORWARDED: Final = (
    SENDS
    | OFFSETS
    | _by_code(
        requests.SendBack,
        requests.EndTransaction,
        requests.LockQueues,
        requests.UnlockQueues,
        requests.CancelTimer,
        requests.RecallMessage,
        pop_requests.Ack,
        pop_requests.BatchAck,
        pop_requests.ChangeInvisibleTime,
    )
)
