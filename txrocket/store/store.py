"""The store as a broker writes to it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.loops import loops
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import Repeater, now_ms
from txrocket.store.config import StoreConfig
from txrocket.store.copier import Copier
from txrocket.store.derived.checkpoints import CHECKPOINT_INTERVAL_S, Checkpointer
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.folder import StoreFolder
from txrocket.store.log.flush import Flusher
from txrocket.store.lookup import Lookup
from txrocket.store.recovery.recover import recover
from txrocket.store.retention import Retention
from txrocket.store.segments import Reader
from txrocket.wire.errors import IllegalMessage
from txrocket.wire.records import Record, encode_record

_log = Logger()

# Under SYNC_FLUSH each unsynced message has a request waiting in memory.
MAX_UNSYNCED_BYTES: Final = 32 * 1024 * 1024


class Store:
    """Creating one locks and recovers it, which blocks and may raise StartError."""

    def __init__(self, machine: Machine, config: StoreConfig) -> None:
        self._machine = machine
        self._config = config
        self._sync_flush = config.sync_flush
        self._folder = StoreFolder(machine.disk, config)
        self._reader = reader = Reader(machine.readers)
        try:
            self._folder.lock()
            log, contents, checkpointed_end, self.is_as_left = recover(
                machine, config, self._folder, reader
            )
            self.ignores_case = self._folder.ignores_case
        except BaseException as error:
            self._folder.unlock()
            if isinstance(error, OSError):
                raise StartError(f"cannot open the store {config.root}: {error}") from None
            raise
        self._log, self._contents = log, contents
        self._flusher = Flusher(machine, log, config.flush_timeout_ms / 1000, self._sync_begins)
        self._checkpointer = Checkpointer(
            machine.housekeeper, log, contents, self._flusher, checkpointed_end, self._admit_waiting
        )
        self.sync_times = self._flusher.sync_times
        self.lookup = Lookup(log, contents, reader, config)
        self.retention = Retention(
            machine, config, log, contents, reader, self._checkpointer, self.synced
        )

        self.copier = Copier(log, contents.queues, self._write_copies, self.delete_topic)
        # Why the broker's role keeps it from writing, or from serving pulls, if it does.
        self.write_ban: str | None = None
        self.read_ban: str | None = None
        # On a SYNC_MASTER: fires with a send's status once a slave has the log that far.
        self.copied: Callable[[int], Deferred[int]] | None = None

        self._staged: list[Sequence[Record]] = []
        self._staged_ms = 0
        self._staged_queues: list[ConsumeQueue] = []  # once for each new entry
        self._unpublished: dict[ConsumeQueue, None] = {}
        self._awaiting_room: list[Deferred[None]] = []
        self._is_closed = False
        self._growth_observers: list[Callable[[ConsumeQueue], None]] = []
        self._topic_observers: dict[str, Callable[[ConsumeQueue], None]] = {}
        self._log_observers: list[Callable[[], None]] = []
        self._repeaters = [
            Repeater(machine.clock, config.flush_interval_ms / 1000, self._flusher.sync),
            Repeater(machine.clock, CHECKPOINT_INTERVAL_S, self._checkpointer.take_if_needed),
            Repeater(machine.clock, config.clean_interval_ms / 1000, self.retention.run),
        ]

    def start(self) -> None:
        for repeater in self._repeaters:
            repeater.start()

    async def close(self) -> None:
        for repeater in self._repeaters:
            repeater.stop()
        await self.retention.stop()
        self._is_closed = True
        try:
            await self._checkpointer.take(closing=True)
            await self._machine.housekeeper.run(self._folder.mark_stopped)
        except (StoreUnavailable, OSError) as error:
            _log.error("The next start will have to recover the store: {error}", error=error)
        self._flusher.stop()
        self._log.close()
        await self._reader.close_files()
        self._folder.unlock()

    def abandon(self) -> None:
        """Let go of a store that was opened but will not be started."""
        self._folder.unlock()

    def on_growth(self, observer: Callable[[ConsumeQueue], None], topic: str | None = None) -> None:
        """Have `observer` told of each queue in which more can be read. It must not write.

        It is given those of all topics, or is the one observer of `topic`.
        """
        if topic is None:
            self._growth_observers.append(observer)
        else:
            self._topic_observers[topic] = observer

    def on_log_growth(self, observer: Callable[[], None]) -> None:
        """Have `observer` told when `lookup.log_end` has moved. It must not write."""
        self._log_observers.append(observer)

    def append(self, records: Sequence[Record]) -> None:
        """For the broker's own copies. They pass the disk's watermark, as they are of messages
        already acknowledged, and storing them is what lets old files go.
        """
        self.stage(records, is_new=False)
        self.write()

    def begin_file_with(self, record: Record) -> None:
        """Close the log's current file early, so that it can expire."""
        self._check_writable(False, self.write_ban)
        self._log.stage_end_of_file()
        self.append([record])

    def checkpoint(self) -> Deferred[None]:
        return self._checkpointer.take()

    async def clean_now(self) -> None:
        """Return once all that has expired is gone, whatever the hour."""
        await self.checkpoint()
        await self.retention.run_at_any_hour()

    def stage(self, records: Sequence[Record], is_new: bool = True) -> None:
        """Give all of `records`, or none, their offsets and time. `write` must follow at once."""
        log = self._log
        entry_count, staged_end = len(self._staged_queues), log.staged_end
        if not entry_count:
            self._check_writable(is_new, self.write_ban)
            self._staged_ms = now_ms(self._machine.clock)
        try:
            self._lay_out(records)
        except BaseException:
            log.unstage(staged_end)
            self._drop_entries(entry_count)
            raise
        self._staged.append(records)

    def _lay_out(self, records: Sequence[Record]) -> None:
        log, queues, grown = self._log, self._contents.queues, self._staged_queues
        before, done = len(grown), 0
        while True:
            end = log.staged_end
            if data := loops.lay_out(records, done, queues, grown, end, log.room, self._staged_ms):
                log.stage(data)
            if (done := len(grown) - before) == len(records):
                return
            if log.staged_end % log.files.file_bytes == 0:
                raise IllegalMessage(
                    f"a record of {len(encode_record(records[done]))} bytes does not fit in a log "
                    f"file (mappedFileSizeCommitLog={log.files.file_bytes})"
                )
            log.stage_end_of_file()

    def _write_copies(self, records: list[Record], entries: list[ConsumeQueue]) -> None:
        self._staged, self._staged_queues = [records], entries
        try:
            self._check_writable(False, None)
        except StoreUnavailable:
            self._log.unstage(self._log.end)
            self._drop_staged()
            raise
        self.write()

    def _drop_entries(self, kept: int) -> None:
        while len(self._staged_queues) > kept:
            self._staged_queues.pop().pop()

    def _drop_staged(self) -> None:
        self._staged.clear()
        self._drop_entries(0)

    @property
    def trouble(self) -> str | None:
        """What is wrong with the disk, if anything."""
        return self._flusher.failure or self._checkpointer.failure or self.retention.refusal

    def _check_writable(self, is_new: bool, ban: str | None) -> None:
        refusal = ban or self._flusher.failure or (self.retention.refusal if is_new else None)
        if self._checkpointer.failure and self._checkpointer.is_overdue:
            refusal = refusal or self._checkpointer.failure
        if self._is_closed:
            refusal = "the broker is stopping"
        if refusal:
            raise StoreUnavailable(refusal)

    def write(self, when_written: Callable[[], object] | None = None) -> None:
        """Put all that is staged in the log, where it outlives a kill, or raise and drop it.

        `when_written` is called before the rest is seen to, and must not use the store.
        """
        if self._log.staged_end == self._log.end:
            self._staged.clear()
            return
        try:
            self._log.write()
        except OSError as error:
            self._drop_staged()
            try:
                self._log.erase_unwritten()
            except OSError as second_error:
                self._flusher.give_up(f"a failed write cannot be undone ({second_error})")
            raise StoreUnavailable(f"writing the commit log failed ({error})") from None
        runs, queues = self._staged, self._staged_queues
        self._staged, self._staged_queues = [], []
        if when_written:
            when_written()
        if not self._sync_flush:
            self._note_log_growth()  # first, as a sender may be waiting for the slave
        for records in runs:
            self._contents.index.add(records)
        if self._sync_flush:
            self._unpublished |= dict.fromkeys(queues)
            self._flusher.sync()
        else:
            self._publish({queue: queue.end for queue in dict.fromkeys(queues)})
        self._checkpointer.note_records(len(queues))

    @property
    def is_safe(self) -> bool:
        """Whether all that is written may be acknowledged."""
        return not self._sync_flush or self._log.synced_end == self._log.end

    async def safe(self) -> None:
        """Return when all that is written may be acknowledged, or raise StoreUnavailable."""
        log_end = self._log.end
        if not self.is_safe:
            await self._flusher.synced()
        if self.copied:  # only sends have a way to say that no slave has it
            await self.copied(log_end)

    def synced(self, patient: bool = True) -> Deferred[bool]:
        """Fire True when all written so far outlives a power cut, or fail with StoreUnavailable.

        Unless `patient`, fire False instead after `syncFlushTimeout`.
        """
        return self._flusher.synced(patient)

    def _sync_begins(self) -> Callable[[], None]:
        ends = {queue: queue.end for queue in self._unpublished}
        self._unpublished.clear()

        def sync_ended() -> None:
            with suppress(OSError):  # it is only a hint
                self._folder.note_synced_end(self._log.synced_end)
            self._note_log_growth()
            self._publish(ends)
            self._admit_waiting()

        return sync_ended

    def _note_log_growth(self) -> None:
        for observer in self._log_observers:
            observer()

    def _publish(self, ends: dict[ConsumeQueue, int]) -> None:
        for queue, end in ends.items():
            queue.visible_end = end
        for queue in ends:
            for observer in self._growth_observers:
                observer(queue)
            if own_observer := self._topic_observers.get(queue.key[0]):
                own_observer(queue)

    @property
    def is_congested(self) -> bool:
        """Whether writers should wait for `room`. A failing store refuses them instead."""
        if self._flusher.failure or self._checkpointer.failure:
            return False
        return self._checkpointer.is_overdue or (
            self._sync_flush and self.lookup.unsynced_bytes > MAX_UNSYNCED_BYTES
        )

    def room(self) -> Deferred[None]:
        """Fire when the store is no longer congested."""
        room: Deferred[None] = Deferred()
        self._awaiting_room.append(room)
        self._admit_waiting()
        return room

    def _admit_waiting(self) -> None:
        while self._awaiting_room and not self.is_congested:
            self._awaiting_room.pop(0).callback(None)

    async def delete_topic(self, topic: str) -> None:
        """Drop a topic's messages for good. It must get no new ones until this returns."""
        self._contents.delete_topic(topic, self._log.end)
        await self._checkpointer.take()
        await self._reader.close_files()
