"""Puts the records of a log scan back into queues and the index."""

import attrs
from twisted.logger import Logger

from txrocket.store.derived.contents import Contents
from txrocket.store.derived.queues import ConsumeQueue, QueueKey, is_queued
from txrocket.store.log.scan import Found
from txrocket.store.recovery.unsaved_topics import UnsavedTopics
from txrocket.wire.records import MIN_RECORD_BYTES

_log = Logger()


@attrs.define(kw_only=True)
class ReplayPlan:
    """Which part of the log each kind of file lacks."""

    log_start: int
    queues_from: int
    index_from: int
    synced_end: int
    # Whether txrocket wrote all from `queues_from` on, so that `synced_end` is up to date.
    is_own_tail: bool
    # Queues to build from the log's start, and the offset at which each was known to end.
    lost_queues: dict[QueueKey, int] = attrs.Factory(dict)
    # If known: the only topics that exist. Apache notes no deletions, but forgets the topic.
    live_topics: set[str] | None = None
    unsaved_topics: UnsavedTopics | None = None  # which join those as their notes are met

    @property
    def start(self) -> int:
        return self.log_start if self.lost_queues else min(self.queues_from, self.index_from)


class Replay:
    """No checksum covers a record's queue offset. One that is out of step is therefore held
    until the queue's next record shows whether it was damaged or the queue really jumped.
    """

    def __init__(self, contents: Contents, plan: ReplayPlan) -> None:
        self._contents = contents
        self._plan = plan
        self._doubted: dict[ConsumeQueue, tuple[int, tuple[int, int, int]]] = {}
        self._last_entries: dict[ConsumeQueue, tuple[int, int, int]] = {}
        self._has_seen_damage = False

    def note_damage(self) -> None:
        self._has_seen_damage = True

    def add(self, found: Found) -> None:
        record, plan, contents = found.record, self._plan, self._contents
        if not is_queued(record):
            return
        if plan.live_topics is not None and plan.unsaved_topics:
            plan.live_topics.update(plan.unsaved_topics.named_by(record))
        if plan.live_topics is not None and record.topic not in plan.live_topics:
            # A known deletion may lie further on, beyond messages that wait for the topic.
            known = contents.deletions.get(record.topic, 0)
            contents.deletions[record.topic] = max(record.log_offset + found.size, known)
        if record.log_offset < contents.deletions.get(record.topic, 0):
            return
        if record.log_offset >= plan.index_from:
            contents.index.add((record,))
        key = record.topic, record.queue_id
        if record.log_offset < plan.queues_from and key not in plan.lost_queues:
            return
        queue, offset = contents.queues[key], record.queue_offset
        entry = record.log_offset, found.size, contents.queues.entry_code(record)
        if queue in self._doubted:
            doubted_offset, doubted_entry = self._doubted.pop(queue)
            if offset == doubted_offset + 1 or queue.end < doubted_offset < offset:
                self._jump(queue, doubted_offset, doubted_entry)
            else:
                self._pass_over(queue, doubted_offset, doubted_entry)
        if offset == queue.end:
            self._append(queue, entry)
        else:
            self._doubted[queue] = offset, entry

    def finish(self) -> None:
        for queue, (offset, entry) in self._doubted.items():
            if queue.start == queue.end or self._can_fill(queue, offset, entry):
                self._jump(queue, offset, entry)
            elif offset == 0 and not self._plan.is_own_tail:
                self._jump(queue, offset, entry)  # Apache deleted the topic and made it again
            else:
                self._pass_over(queue, offset, entry)
        for key, known_end in self._plan.lost_queues.items():
            queue = self._contents.queues[key]
            if queue not in self._last_entries:
                queue.begin_at(known_end)
            while queue.end < known_end:
                queue.append(*self._last_entries[queue])

    def _append(self, queue: ConsumeQueue, entry: tuple[int, int, int]) -> None:
        queue.append(*entry)
        self._last_entries[queue] = entry

    def _can_fill(self, queue: ConsumeQueue, offset: int, entry: tuple[int, int, int]) -> bool:
        """Whether the log has had room for the records that would lie between."""
        since = self._last_entries[queue][0] if queue in self._last_entries else None
        room = entry[0] - (self._plan.log_start if since is None else since)
        return 0 < offset - queue.end <= room // MIN_RECORD_BYTES

    def _jump(self, queue: ConsumeQueue, offset: int, entry: tuple[int, int, int]) -> None:
        began_before_log = queue.start == queue.end and not self._has_seen_damage
        if began_before_log or not self._can_fill(queue, offset, entry):
            queue.files.remove_from(0)
            queue.begin_at(offset)
        # A lost record's entry points at a neighbour: we step over it, and Apache repeats that.
        while queue.end <= offset:
            self._append(queue, entry)

    def _pass_over(self, queue: ConsumeQueue, offset: int, entry: tuple[int, int, int]) -> None:
        self._has_seen_damage = True
        _log.error(
            "The record at log offset {log_offset} is damaged and is left out: it claims offset "
            "{offset} of {key[0]} queue {key[1]}, which is at {end}",
            log_offset=entry[0],
            offset=offset,
            key=queue.key,
            end=queue.end,
        )
