"""Makes a data folder fit the number of replicas that it is opened with."""

import itertools
from contextlib import ExitStack
from pathlib import Path

from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.broker.replication.electors.built_in import read_value
from txrocket.broker.replication.electors.elector import ElectorUnavailable
from txrocket.broker.replication.stopped_set import forget_set, is_last_master
from txrocket.runtime.disk import OsDisk, make_folders
from txrocket.standalone.settings import member_root, set_folder
from txrocket.store.config import StoreConfig
from txrocket.store.folder import StoreFolder

_log = Logger()


def fit_folder(root: Path, count: int) -> None:
    """`root` is the first member's store. This blocks, and may raise StartError.

    A set can grow as it is. To shrink it is given up, and its last master's store becomes the
    first, which then runs alone or founds a new set. A crash at any step is made good by the next
    call.
    """
    try:
        with ExitStack() as locks:
            _Folder(root, locks).fit(count)
    except OSError as error:
        raise StartError(f"cannot use {set_folder(root)}: {error}") from None


def how_to_begin_anew(root: Path) -> str:
    return f"To go on from one store, put it at {root} and move {set_folder(root)} away"


class _Folder:
    def __init__(self, root: Path, locks: ExitStack) -> None:
        self._disk = OsDisk()
        self._root, self._folder = root, set_folder(root)
        self._others = sorted(self._folder.glob("store-*"))
        for store in (root, *self._others):
            locks.callback((held := StoreFolder(self._disk, StoreConfig(root=store))).unlock)
            held.lock_if_there()

    def fit(self, count: int) -> None:
        value = self._value()
        if value is None and self._others:
            raise self._refusal("it is not known which was the last master")
        wanted = {member_root(self._root, number) for number in range(2, count + 1)}
        if value and (count == 1 or not wanted.issuperset(self._others)):
            self._give_up(value)
            value = None
        if value is None:
            forget_set(self._disk, self._root)  # or it would wait for a value that is gone
        if count > 1:
            make_folders(self._disk, self._folder)
        elif self._folder.exists():
            self._disk.remove(self._folder)

    def _value(self) -> bytes | None:
        try:
            return read_value(self._folder).value
        except ElectorUnavailable as error:
            raise self._refusal(str(error)) from None

    def _refusal(self, cause: str) -> StartError:
        return StartError(
            f"cannot choose among {self._root} and the stores in {self._folder}, as {cause}. "
            + how_to_begin_anew(self._root)
        )

    def _give_up(self, value: bytes) -> None:
        stores = (self._root, *self._others)
        kept = next((s for s in stores if is_last_master(self._disk, s, value)), None)
        if kept is None:
            raise self._refusal("the last master's is not among them")
        if kept != self._root:
            if self._root.exists():
                self._move(self._root, member_root(self._root, 1))
            self._move(kept, self._root)
        places = (Path(f"{self._folder}-old-{n}") for n in itertools.count(1))
        aside = next(place for place in places if not place.exists())
        self._move(self._folder, aside)
        _log.warn(
            "With fewer replicas, {root} is now the last master's store. The other copies are in "
            "{aside}, which may be deleted",
            root=self._root,
            aside=aside,
        )

    def _move(self, source: Path, target: Path) -> None:
        self._disk.rename(source, target)
        for folder in {source.parent, target.parent}:
            self._disk.sync_folder(folder)
