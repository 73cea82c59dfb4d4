"""How a change other than a send waits for its commit, and what its client is told then."""

from typing import Final

from txrocket._errors import Refusal
from txrocket._values import SendStatus
from txrocket.store.writer import Commit

_SHORTFALLS: Final = {
    SendStatus.FLUSH_DISK_TIMEOUT: "the disk has not synced that in time (syncFlushTimeout)",
    SendStatus.SLAVE_NOT_AVAILABLE: "no slave is there to copy that, so a promotion would undo it",
    SendStatus.FLUSH_SLAVE_TIMEOUT: (
        "no slave has confirmed that in time (slaveTimeout), so a promotion may undo it"
    ),
}


async def insist_on(commit: Commit, done: str) -> None:
    """Raise, with the status that a send would get, unless it is as safe as the role promises."""
    insist_on_status(await commit, done)


def insist_on_status(status: SendStatus, done: str) -> None:
    if status is not SendStatus.OK:
        raise Refusal(status.value, f"{done}, but {_SHORTFALLS[status]}")


async def wait_for(commit: Commit, done: str) -> str | None:
    """The same, but a missing slave is only remarked on.

    For changes that must work without one: those that mend themselves after a promotion, and
    operators' changes, which stock tools take any other code for a failure of.
    """
    if (status := await commit) is SendStatus.OK:
        return None
    remark = f"{done}, but {_SHORTFALLS[status]}"
    if status is SendStatus.FLUSH_DISK_TIMEOUT:
        raise Refusal(status.value, remark)
    return remark
