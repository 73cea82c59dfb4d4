"""The commit log as the parts of one master's term use it."""

import attrs
from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.aging import Aging
from txrocket.runtime.timing import now_ms
from txrocket.store.commit_point import CommitPoint
from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.store.writer import Writer
from txrocket.wire.records import Record


@attrs.frozen
class TermLog:
    clock: IReactorTime
    aging: Aging
    lookup: Lookup
    commit_point: CommitPoint
    writer: Writer
    own_host: bytes

    def note(self, key: QueueKey, body: bytes, **properties: str) -> Record:
        """A record of the broker's own, for its books."""
        host = self.own_host
        return Record(*key, body, properties, 0, 0, now_ms(self.clock), host, host)
