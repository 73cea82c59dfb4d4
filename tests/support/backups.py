"""A backup on a simulated disk of its own."""

from pathlib import Path

from tests.support.broker import ROOT
from tests.support.disk import SimulatedDisk
from txrocket.store.backup.archive import Archive
from txrocket.store.backup.back_up import back_up
from txrocket.store.backup.restore import restore
from txrocket.store.backup.source import Source
from txrocket.store.tools.check import check_store
from txrocket.store.tools.offline import config_of

FOLDER = Path("/backups/broker-a")


class Shelf:
    def __init__(self, disk=None):
        self.disk = disk or SimulatedDisk()
        self.archive = Archive(self.disk, FOLDER)

    def back_up(self, broker, meanwhile=lambda: None):
        """Of anything that has a `disk`. `meanwhile` takes the place of the wait for offsets."""
        source = Source(broker.disk, config_of(broker.disk, ROOT, []))
        return back_up(source, self.archive, 0, meanwhile)

    def restored(self, disk=None):
        """A disk with the restored store, which has passed a check."""
        restore(self.archive, disk := disk or SimulatedDisk(), ROOT)
        config = config_of(disk, ROOT, [])
        assert list(check_store(disk, config, lambda *_: None).problems(config)) == []
        return disk

    def files(self):
        return {name: self.disk.read_all(FOLDER / name) for name in self.disk.names(FOLDER)}

    def at_write(self, label, action, skipping=0):
        """Call `action` once, as a part with that label is about to be written."""
        coming = iter(range(skipping, -1, -1))

        def before(operation, path):
            if operation == "create" and path.name.startswith(label) and next(coming) == 0:
                self.disk.mend()
                action()

        self.disk.before = before
