"""Whether a replica's log is a part of its master's. Copying would join any two without a word."""

from txrocket._errors import RocketError
from txrocket.broker.replication.master_client import MasterClient
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.lookup import Lookup
from txrocket.wire.errors import Malformed
from txrocket.wire.log_stream import Greeting


class LeftBehind(RocketError):
    """The master no longer has the part of the log at which ours ends."""


class Diverged(RocketError):
    """The master has shown that its log differs from ours."""


def check_file_size(greeting: Greeting, file_bytes: int) -> None:
    if greeting.log_file_bytes != file_bytes:
        raise Malformed(
            f"the master's log files have {greeting.log_file_bytes} bytes, and ours {file_bytes}; "
            "give both brokers the same mappedFileSizeCommitLog, and start this one empty"
        )


async def find_difference(lookup: Lookup, master: MasterClient, log_end: int) -> str | None:
    """How the master's log differs from our last record below there. Raises LeftBehind."""
    if (log_offset := await lookup.last_log_offset(log_end)) is None:
        return None
    ours, theirs = await lookup.stored_at(log_offset), await master.record_at(log_offset)
    if ours is None:
        raise StoreUnavailable(f"our own record at log offset {log_offset} cannot be read")
    if theirs == bytes(ours):
        return None
    finding = "has another record"
    if theirs is None:
        log = await master.log_range()
        extent = f"its log goes from {log.start} to {log.stop}"
        if log_offset < log.start:
            raise LeftBehind(
                f"this slave's last record is at log offset {log_offset}, which has expired on "
                f"the master: {extent}. Move this slave's store aside and start it empty"
            )
        finding = f"has no record ({extent})"
    return f"this slave's last record is at log offset {log_offset}, where the master {finding}"
