"""What the tools that work on a stopped store share."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from twisted.internet.defer import Deferred, execute
from twisted.internet.task import Clock
from zope.interface import implementer

from txrocket._errors import StartError
from txrocket.runtime.disk import IDisk
from txrocket.runtime.machine import IWorker, Machine
from txrocket.settings.sources import Entry
from txrocket.store.config import StoreConfig
from txrocket.store.derived.queues import Queues
from txrocket.store.folder import StoreFolder
from txrocket.store.recovery.adopt import queues_on_disk
from txrocket.store.segments import Segments, largest_file

_T = TypeVar("_T")

# Told how many bytes of the log have been read, and how many there are.
ShowProgress = Callable[[int, int], None]


@implementer(IWorker)
class _InlineWorker:
    def run(self, job: Callable[[], _T]) -> Deferred[_T]:
        return execute(job)

    def stop(self) -> None:
        pass


def offline_machine(disk: IDisk) -> Machine:
    """One on which nothing waits, so that a store opens and closes without a reactor."""
    clock, worker = Clock(), _InlineWorker()
    clock.advance(time.time())
    return Machine(clock, disk, worker, worker, worker, worker)


def config_of(disk: IDisk, root: Path, entries: Iterable[Entry]) -> StoreConfig:
    """The settings that the store at `root` records or shows, and then those in `entries`."""
    if not {"commitlog", "config", "consumequeue"} & set(disk.names(root)):
        raise StartError(f"{root} is not a store: it has no commitlog, consumequeue or config")
    config = StoreConfig(root=root)
    keys = {key.lower() for key in config.fields_by_key()} - {"storepathrootdir"}
    entries = [entry for entry in entries if entry.key.lower() in keys]
    config.apply(entries)  # they may say where the log is
    queues = Queues(disk, config)
    log = Segments(disk, config.log_folder, 1)
    shown = {
        "mappedFileSizeCommitLog": largest_file([log]),
        "mappedFileSizeConsumeQueue": largest_file(
            queues[k].files for k in queues_on_disk(disk, config)
        ),
    }
    known = {key: str(size) for key, size in shown.items() if size}
    known |= StoreFolder(disk, config).recorded_settings()
    config.apply([*(Entry(key, text, str(root)) for key, text in known.items()), *entries])
    return config
