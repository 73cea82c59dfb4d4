"""What a store remembers of its place in a replica set: `txrocketMember.json`."""

from typing import Any, Final

import msgspec
from msgspec.structs import replace
from twisted.logger import Logger

from txrocket.broker.core import Core
from txrocket.broker.replication import epochs
from txrocket.runtime.state_file import StateFile, draft_of, read_json, with_backup, write_state
from txrocket.store.folder import REPAIR_MARK
from txrocket.wire import fastjson
from txrocket.wire.log_stream import Epoch

_log = Logger()

MEMBER_FILE: Final = "txrocketMember.json"


class Member(msgspec.Struct, rename="camel", frozen=True):
    """Under static roles only `epoch` is used."""

    epoch: int = 0  # the highest that it has heard of
    swap_count: int = 0
    member_id: str = ""
    set_id: str = ""
    history: list[Epoch] = []
    committed_end: int = 0  # saved lazily
    may_have_lost: bool = False  # bytes that it had confirmed
    stopped_at: int | None = None  # the log's end, unless the broker is running or has crashed
    birth: str = ""  # of the file itself, which no copy of it shares


class _MemberFile(StateFile):
    def _store(self, data: bytes) -> None:
        disk, member = self._machine.disk, fastjson.decode(data, Member)
        for path in with_backup(self.path):
            birth = disk.open(draft_of(path), create=True).birth()
            write_state(disk, [path], fastjson.encode(replace(member, birth=birth)))


class Membership:
    """Creating one works out what has happened to the store since it was last here, and blocks.

    A member's id vouches for all that it has confirmed. So it takes a new one, which is in nobody's
    list, if its store is a copy or has been written to outside the set.
    """

    def __init__(self, core: Core, is_elected: bool) -> None:
        self._core = core
        self._lookup = core.store.lookup
        path = core.config.state_folder / MEMBER_FILE
        self.file = _MemberFile(core.machine, path, lambda: fastjson.encode(self.now))
        self.now = Member()
        self.lineage = ""  # of its tables, if they are known to follow from its log alone
        is_original = self._load()
        repair_mark = core.config.state_folder / REPAIR_MARK
        was_repaired = core.machine.disk.size(repair_mark) is not None
        if self.now.set_id:
            self._take_stock(is_original, was_repaired, is_elected)
        elif is_elected:
            self.take_new_id()
        if not self.file.is_saved:
            self.file.save_now()
        if was_repaired:
            core.machine.disk.remove(repair_mark)

    def _load(self) -> bool:
        """Whether the file is the very one that was written."""
        disk = self._core.machine.disk
        for path in with_backup(self.file.path):
            if saved := read_json(disk, path, Member):
                self.now = saved
                return saved.birth == disk.open(path).birth()
        return True

    def _take_stock(self, is_original: bool, was_repaired: bool, is_elected: bool) -> None:
        store, saved, log_end = self._core.store, self.now, self._lookup.written_end
        has_crashed = not store.was_clean and saved.stopped_at is None
        was_closed_by_another = store.was_clean and saved.stopped_at is None and not was_repaired
        has_shrunk = log_end < max(saved.committed_end, saved.stopped_at or 0)
        self.change(committed_end=min(saved.committed_end, log_end), stopped_at=None)
        if was_repaired or has_shrunk or (has_crashed and not self._core.config.sync_flush):
            self.change(may_have_lost=True)
        if not is_elected:  # all that it stores from now on is committed by static rules
            self._leave_set_at(log_end)
            self.change(committed_end=2**62)
        elif store.was_adopted or was_closed_by_another or log_end > (saved.stopped_at or log_end):
            self._leave_set_at(min(saved.stopped_at or saved.committed_end, log_end))
            _log.warn("Another broker has used this store, so it joins its set as a new member")
        elif not is_original:
            self.take_new_id()
            _log.warn("This store is a copy or was restored, so it joins its set as a new member")

    def _leave_set_at(self, log_offset: int) -> None:
        self.take_new_id()
        reached = epochs.reached(self.now.history, log_offset)
        if not (reached and reached[-1].is_foreign):
            tag, number = self._core.machine.new_id(), reached[-1].number if reached else 0
            self.begin(Epoch(number, tag, log_offset, is_foreign=True))

    def change(self, **fields: Any) -> None:
        """The caller saves `file`, and knows whether that has to be waited for."""
        if (changed := replace(self.now, **fields)) != self.now:
            self.now = changed
            self.file.note_change()

    def take_new_id(self) -> None:
        self.change(member_id=self._core.machine.new_id())

    def hear_of(self, epoch: int, swap_count: int = 0) -> None:
        if (epoch, swap_count) > (self.now.epoch, self.now.swap_count):
            self.change(epoch=epoch, swap_count=swap_count)

    def begin(self, epoch: Epoch) -> None:
        self.change(history=epochs.extended(self.now.history, epoch))

    def note_lineage(self, lineage: str) -> None:
        self.lineage = lineage

    @property
    def last_epoch(self) -> Epoch | None:
        """The one in which its log ends."""
        reached = epochs.reached(self.now.history, self._lookup.written_end)
        return reached[-1] if reached else None
