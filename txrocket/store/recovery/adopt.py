"""Takes up a store that has no checkpoint of ours: a new one, or one that Apache used last.

Apache's queues are trusted for as long as their entries add up to the log, byte for byte. That
costs one pass over the queue files, and finds a lost queue without reading the log.
"""

from collections import Counter
from collections.abc import Iterator

from txrocket._errors import StartError
from txrocket.runtime.disk import IDisk
from txrocket.runtime.state_file import read_json
from txrocket.store.config import QUEUE_ENTRY_BYTES, StoreConfig
from txrocket.store.derived.contents import Contents
from txrocket.store.derived.index_file import Header, IndexFile, index_file_bytes
from txrocket.store.derived.queues import FILLER_SIZE, ConsumeQueue, QueueKey, Queues
from txrocket.store.folder import StoreFolder
from txrocket.store.log.commit_log import END_MAGIC, END_MARK
from txrocket.store.recovery.replay import ReplayPlan
from txrocket.store.recovery.unsaved_topics import UnsavedTopics
from txrocket.store.segments import Segments, largest_file
from txrocket.wire.bodies import TopicTable
from txrocket.wire.entries import QUEUE_ENTRY
from txrocket.wire.names import INTERNAL_TOPICS, TABLE_NOTES_TOPIC, is_topic_name
from txrocket.wire.records import is_intact


def queues_on_disk(disk: IDisk, config: StoreConfig) -> Iterator[QueueKey]:
    for topic in filter(is_topic_name, disk.names(config.queue_folder)):
        for name in disk.names(config.queue_folder / topic):
            if name.isascii() and name.isdecimal():
                yield topic, int(name)


def check_file_sizes(folder: StoreFolder, config: StoreConfig, log: Segments) -> None:
    """Apache records its file sizes nowhere, so they are read off the files."""
    disk = log.disk
    queues = Queues(disk, config)
    for key, runs in (
        ("mappedFileSizeCommitLog", [log]),
        ("mappedFileSizeConsumeQueue", [queues[key].files for key in queues_on_disk(disk, config)]),
    ):
        if (size := largest_file(runs)) and size != runs[0].file_bytes:
            raise folder.size_mismatch(key, size)
    sizes = [disk.size(config.index_folder / name) or 0 for name in index_names(disk, config)]
    if any(sizes) and max(sizes) != index_file_bytes(config):
        raise StartError(
            f"the files in {config.index_folder} have {max(sizes)} bytes, which is not 40 + 4 * "
            f"maxHashSlotNum ({config.index_slots}) + 20 * maxIndexNum ({config.index_entries}); "
            "set those keys as they were, or delete that folder to have it rebuilt"
        )


def index_names(disk: IDisk, config: StoreConfig) -> list[str]:
    return [name for name in disk.names(config.index_folder) if name.isdecimal()]


def live_topics(disk: IDisk, config: StoreConfig) -> set[str] | None:
    """None if that cannot be told. Apache's backup lacks the newest topic, so it is no help."""
    table = read_json(disk, config.state_folder / "topics.json", TopicTable)
    with_files = disk.names(config.queue_folder)
    return {*table.topics, *with_files, *INTERNAL_TOPICS} if table else None


def adopt(
    contents: Contents, config: StoreConfig, log: Segments, log_start: int, was_clean: bool
) -> ReplayPlan:
    coverage = _Coverage(log, log_start)
    ranges = {}
    for key in queues_on_disk(contents.disk, config):
        queue = contents.queues[key]
        ranges[queue] = coverage.count(queue, contents.deletions.get(key[0], 0))
    queues_from = coverage.end()
    for queue, (start, end) in ranges.items():
        _cut(queue, start, queue.find_saved(queues_from, start, end))
        contents.expire_files(queue)
    live, unsaved = live_topics(contents.disk, config), UnsavedTopics(contents.disk, config)
    if live is not None and (notes := contents.queues.get((TABLE_NOTES_TOPIC, 0))):
        live.update(unsaved.named_in(notes, log))
    return ReplayPlan(
        log_start=log_start,
        queues_from=queues_from,
        index_from=_adopt_index(contents, config, log_start, queues_from, was_clean),
        synced_end=max(queues_from, coverage.furthest if was_clean else 0),
        is_own_tail=False,
        live_topics=live,
        unsaved_topics=unsaved,
    )


class _Coverage:
    """How much of each log file the queues point at."""

    def __init__(self, log: Segments, log_start: int) -> None:
        self._log = log
        self._log_start = log_start
        self._bytes: Counter[int] = Counter()
        self._last: dict[int, tuple[int, int]] = {}  # each file's last record: offset and size

    @property
    def furthest(self) -> int:
        present = set(self._log.bases())
        return max((sum(last) for base, last in self._last.items() if base in present), default=0)

    def count(self, queue: ConsumeQueue, deleted_below: int) -> tuple[int, int]:
        """Add a queue's entries, and return where its live ones start and end."""
        bases = queue.files.bases()
        start = end = bases[0] // QUEUE_ENTRY_BYTES if bases else 0
        previous = -1
        for log_offset, size, _ in _read_entries(queue.files, end * QUEUE_ENTRY_BYTES):
            if size <= 0 or log_offset < previous:
                break
            end += 1
            if size == FILLER_SIZE or log_offset < self._log_start:
                start = end
            elif log_offset < deleted_below:
                return 0, 0
            elif log_offset != previous:
                base = self._log.base_of(log_offset)
                self._bytes[base] += size
                self._last[base] = max(self._last.get(base, (0, 0)), (log_offset, size))
            previous = log_offset
        return start, end

    def end(self) -> int:
        """The log offset up to which every record is in a queue."""
        base = self._log_start
        while base in self._last:
            last_offset, last_size = self._last[base]
            end = last_offset + last_size
            if self._bytes[base] != end - base:
                break
            if not is_intact(self._log.read(last_offset, last_size), last_offset):
                break
            base += self._log.file_bytes
            if self._log.read(end, END_MARK.size) != END_MARK.pack(base - end, END_MAGIC):
                return end
        return base


def _read_entries(files: Segments, base: int) -> Iterator[tuple[int, int, int]]:
    position, chunk_bytes = base, QUEUE_ENTRY_BYTES * 4096
    while len(data := files.read(position, chunk_bytes)) >= QUEUE_ENTRY_BYTES:
        whole = len(data) - len(data) % QUEUE_ENTRY_BYTES
        yield from QUEUE_ENTRY.iter_unpack(data[:whole])
        position += whole


def _cut(queue: ConsumeQueue, start: int, end: int) -> None:
    """Drop the entries from `end` on, and sync the rest, which Apache may not have done."""
    files = queue.files
    if not queue.cut_files(end):
        queue.begin_at(end)
        return
    for base in files.bases()[:-1]:
        files.create(base).sync()
    for folder in (files.folder.parent, files.folder.parent.parent):
        files.disk.sync_folder(folder)
    queue.resume(start, end)


def _adopt_index(
    contents: Contents,
    config: StoreConfig,
    log_start: int,
    queues_from: int,
    was_clean: bool,
) -> int:
    """Keep the files that can be trusted, and return the log offset from which keys are lacking."""
    files = contents.index.files
    names = index_names(contents.disk, config)
    for name in names:
        if contents.disk.size(config.index_folder / name) != index_file_bytes(config):
            break
        header = IndexFile(contents.disk, config, name, Header()).read_header()
        file = IndexFile(contents.disk, config, name, header)
        # Apache syncs an index file only when it is full, or at a clean stop.
        is_synced = was_clean or (file.is_full and name != names[-1])
        if not (is_synced and 1 < header.next_entry <= config.index_entries):
            break
        if header.last_log_offset >= queues_from:
            break
        files.append(file)
    if files and len(files) == len(names):
        return queues_from
    return max(files[-1].header.last_log_offset if files else 0, log_start)
