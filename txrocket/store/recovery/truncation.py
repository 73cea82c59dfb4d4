"""Cuts a store back to a log offset, in a way that a crash cannot spoil.

The whole plan is first written into the checkpoint, with one atomic write. Each step that follows
can be done twice, and recovery does them all for as long as the checkpoint holds a plan.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from txrocket.runtime.disk import zero_from
from txrocket.store.config import StoreConfig
from txrocket.store.derived.contents import Contents
from txrocket.store.derived.index_file import Header, IndexFile
from txrocket.store.derived.queues import Queues
from txrocket.store.folder import Checkpoint, StoreFolder, Truncation
from txrocket.store.log.scan import LogScan
from txrocket.store.segments import Segments
from txrocket.wire.records import Record


def begin_truncation(
    contents: Contents, log: Segments, log_offset: int, table_notes: Iterable[Record]
) -> None:
    """The files must be complete, as after a clean stop. `recover` carries the plan out."""
    deletions, revived = _deletions_before(log_offset, contents.deletions, table_notes)
    plan = Truncation({}, {}, deletions)
    log_start = min(log.bases())
    # Only the log still has the messages of a topic whose deletion is cut off.
    checkpoint = Checkpoint(log_start, log_offset, {}, {}, bool(revived), plan)
    for (topic, queue_id), queue in contents.queues.items():
        end = 0 if topic in revived else queue.find_saved(log_offset, queue.start, queue.end)
        if end < queue.end:
            plan.queue_ends.setdefault(topic, {})[queue_id] = end
        if end:
            checkpoint.queues.setdefault(topic, {})[queue_id] = queue.start, end
    for file in contents.index.files:
        if file.header.last_log_offset < log_offset:
            checkpoint.index[file.name] = file.header
        elif file.header.first_log_offset < log_offset:
            checkpoint.index[file.name] = _header_before(log_offset, file, log)
            plan.former_index_ends[file.name] = file.header.next_entry
    contents.folder.write_checkpoint(checkpoint, log_ms=0, index_ms=0)


def begin_emptying(contents: Contents) -> None:
    """The same for a cut that leaves nothing, not even where the log and the queues had got to."""
    plan = Truncation({}, {}, {})
    for topic, queue_id in contents.queues:
        plan.queue_ends.setdefault(topic, {})[queue_id] = 0
    contents.folder.write_checkpoint(Checkpoint(0, 0, {}, {}, False, plan), log_ms=0, index_ms=0)


def finish_truncation(
    config: StoreConfig, folder: StoreFolder, log: Segments, checkpoint: Checkpoint
) -> Checkpoint:
    """Returns the checkpoint as it is then."""
    if (plan := checkpoint.truncation) is None:
        return checkpoint
    folder.note_synced_end(checkpoint.log_end, durably=True)
    cut_log(log, checkpoint.log_end)
    queues = Queues(log.disk, config)
    for topic, ends in plan.queue_ends.items():
        for queue_id, end in ends.items():
            queues[topic, queue_id].cut_files(end)
    for name, former_end in plan.former_index_ends.items():
        IndexFile(log.disk, config, name, checkpoint.index[name]).unlink_entries(former_end)
    folder.write_deletions(plan.deletions)
    checkpoint = replace(checkpoint, truncation=None)
    folder.write_checkpoint(checkpoint, log_ms=0, index_ms=0)
    return checkpoint


def cut_log(log: Segments, log_end: int) -> None:
    """Zero all beyond the end, or old bytes there could one day pass for records."""
    base = log.base_of(log_end)
    log.remove_from(base + log.file_bytes)
    last = log.create(base)
    zero_from(last, log_end - base, log.file_bytes)
    last.sync()
    log.disk.sync_folder(log.folder)


def _deletions_before(
    log_offset: int, deletions: dict[str, int], table_notes: Iterable[Record]
) -> tuple[dict[str, int], set[str]]:
    """The deletions that still hold, and the topics whose latest may not."""
    kept = {topic: at for topic, at in deletions.items() if at <= log_offset}
    revived = deletions.keys() - kept.keys()
    for note in table_notes if revived else ():
        if (
            note.log_offset < log_offset
            and (topic := note.body.decode(errors="replace")) in revived
        ):
            kept[topic] = note.log_offset
    return kept, revived


def _header_before(log_offset: int, file: IndexFile, log: Segments) -> Header:
    end, last_log_offset = file.find_entry(log_offset)
    emptied = [*file.slots_before(end, file.header.next_entry).values()].count(0)
    last = LogScan(log, last_log_offset, 0, holes_end_log=False).record_at(last_log_offset)
    return replace(
        file.header,
        last_timestamp_ms=last.record.store_timestamp_ms if last else file.header.last_timestamp_ms,
        last_log_offset=last_log_offset,
        slots_used=file.header.slots_used - emptied,
        next_entry=end,
    )
