"""Takes up a store from its last checkpoint, and finds out which of its files are not whole."""

from twisted.logger import Logger

from txrocket.store.config import StoreConfig
from txrocket.store.derived.contents import Contents
from txrocket.store.derived.index_file import Header, IndexFile, index_file_bytes
from txrocket.store.folder import Checkpoint
from txrocket.store.recovery.replay import ReplayPlan
from txrocket.wire.entries import INDEX_ENTRY

_log = Logger()


def resume(
    contents: Contents, config: StoreConfig, checkpoint: Checkpoint, log_start: int
) -> ReplayPlan:
    log_end = max(checkpoint.log_end, log_start)
    trusted_end = log_start if checkpoint.rebuilding else log_end
    plan = ReplayPlan(
        log_start=log_start,
        queues_from=trusted_end,
        index_from=trusted_end,
        synced_end=max(log_end, contents.folder.read_synced_end()),
        is_own_tail=True,
    )
    _resume_queues(contents, checkpoint, plan)
    _resume_index(contents, config, checkpoint, plan)
    return plan


def _resume_queues(contents: Contents, checkpoint: Checkpoint, plan: ReplayPlan) -> None:
    deleted_since = {t for t, at in contents.deletions.items() if at >= checkpoint.log_end}
    if deleted_since:
        contents.trash.take(deleted_since)
    stated = [
        (contents.queues[topic, queue_id], start, end)
        for topic, ranges in checkpoint.queues.items()
        if topic not in deleted_since
        for queue_id, (start, end) in ranges.items()
    ]
    lost = set() if checkpoint.rebuilding else contents.queue_files.incomplete(stated)
    whole = []
    for queue, start, end in stated:
        if checkpoint.rebuilding or queue in lost:
            plan.lost_queues[queue.key] = end
        else:
            queue.resume(start, end)
            whole.append((queue, start, end))
    if plan.log_start > checkpoint.log_start:
        starts = contents.queue_files.find(plan.log_start, whole)
        outgrown = [queue for queue, start in starts.items() if queue.expire_before(start)]
        contents.note_expired(starts, outgrown)
    if plan.lost_queues and not checkpoint.rebuilding:
        _log.warn(
            "Rebuilding {count} consume queues with missing or short files, such as {folder}",
            count=len(plan.lost_queues),
            folder=contents.queues[next(iter(plan.lost_queues))].files.folder,
        )


def _resume_index(
    contents: Contents, config: StoreConfig, checkpoint: Checkpoint, plan: ReplayPlan
) -> None:
    files = contents.index.files
    for name, header in checkpoint.index.items():
        file = IndexFile(contents.disk, config, name, header)
        on_disk = None if checkpoint.rebuilding else _header_if_whole(contents, config, file)
        if on_disk is None:
            if header.last_log_offset < plan.log_start:
                continue
            _log.warn("Rebuilding the key index from {path} on", path=file.path)
            last_indexed = files[-1].header.last_log_offset if files else 0
            plan.index_from = max(last_indexed, plan.log_start)
            break
        file.slotted_entries = max(on_disk.next_entry, 1)
        files.append(file)


def _header_if_whole(contents: Contents, config: StoreConfig, file: IndexFile) -> Header | None:
    if contents.disk.size(file.path) != index_file_bytes(config):
        return None
    on_disk = file.read_header()
    last_entry = INDEX_ENTRY.unpack(file.read_entries(file.open(), file.header.next_entry - 1, 1))
    is_whole = last_entry[1] == file.header.last_log_offset
    return on_disk if is_whole and on_disk.next_entry <= file.header.next_entry else None
