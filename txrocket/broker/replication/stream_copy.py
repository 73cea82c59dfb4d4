"""Copying over a log stream, once the two logs are known to match."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Final

from txrocket.broker.core import Core
from txrocket.broker.replication.log_copy import LogCopy
from txrocket.broker.replication.stream_link import StreamLink
from txrocket.broker.replication.table_snapshot import TableSnapshot
from txrocket.wire.log_stream import Greeting, Progress
from txrocket.wire.records import Record

# Of one large record, or of a file's blank end, nothing becomes durable for a long way.
_UNREPORTED_BYTES: Final = 1024 * 1024


class StreamCopy:
    """Takes up `snapshot` where the log reaches it, and confirms what becomes durable.

    `on_ready` is awaited once this replica has all that the master had at the greeting.
    """

    def __init__(
        self,
        core: Core,
        copy: LogCopy,
        link: StreamLink,
        greeting: Greeting,
        snapshot: TableSnapshot | None,
        on_ready: Callable[[], Awaitable[None]],
        kept_queues: Callable[[str, str], Iterable[int]] = lambda *_: (),
    ) -> None:
        self._core = core
        self._copy = copy
        self._link = link
        self._ready_at = (snapshot and snapshot.exact_at) or greeting.log_end
        self._snapshot = snapshot
        self._expired_queues = greeting.expired_queues
        self._on_ready = on_ready
        self._kept_queues = kept_queues
        self._is_ready = False

    async def run(self) -> None:
        """It only ever ends by raising."""
        copy, link = self._copy, self._link
        copy.begin(self._before_note)
        unsubscribe = self._core.store.commit_point.on_durable(self._report)
        try:
            self._report()
            while True:
                if not self._is_ready and copy.received_end >= self._ready_at:
                    await self._become_ready()
                await copy.add(await link.read())
                if copy.received_end - link.progress.received_end >= _UNREPORTED_BYTES:
                    self._report()
        except Exception:
            unsubscribe()
            raise

    def _report(self) -> None:
        durable_end = self._core.store.commit_point.durable_end
        received_end, is_leaving = self._copy.received_end, self._link.progress.is_leaving
        self._link.report(Progress(durable_end, received_end, 0, True, self._is_ready, is_leaving))

    async def _before_note(self, note: Record) -> bool:
        is_due = self._snapshot is not None and note.queue_offset >= self._snapshot.notes_end
        if is_due:
            await self._install()
        return is_due

    async def _install(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            await self._copy.copier.resume_queues(self._expired_queues)
            await self._copy.copier.synced()  # as the files will count its notes
            await snapshot.install(self._core, self._kept_queues)

    async def _become_ready(self) -> None:
        await self._install()
        await self._on_ready()
        self._is_ready = True
        self._report()
