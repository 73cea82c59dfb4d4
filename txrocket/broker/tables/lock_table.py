"""Who holds each queue lock. How long for is the master's own business."""

from collections.abc import Iterable

import msgspec

from txrocket.broker.config import BrokerConfig
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.wire import fastjson
from txrocket.wire.bodies import MessageQueue

LockKey = tuple[str, MessageQueue]  # a group and a queue
Owned = tuple[LockKey, str]  # with a client's id


class LockChange(msgspec.Struct, array_like=True):
    group: str
    owner: str | None  # None frees them
    queues: list[MessageQueue]


class _Saved(msgspec.Struct):
    locks: list[Owned]


class LockTable:
    """Its file follows the notes in the log, so a master without replicas never writes it."""

    def __init__(self, machine: Machine, config: BrokerConfig) -> None:
        self.file = StateFile(machine, config.state_folder / "txrocketLocks.json", self._encode)
        saved = self.file.load(_Saved)
        self.owners: dict[LockKey, str] = dict(saved.locks if saved else ())

    def _encode(self) -> bytes:
        return fastjson.encode(_Saved(list(self.owners.items())))

    def apply(self, change: LockChange, is_noted: bool = True) -> None:
        for queue in change.queues:
            if change.owner is None:
                self.owners.pop((change.group, queue), None)
            else:
                self.owners[change.group, queue] = change.owner
        if is_noted:
            self.file.note_change()

    def replace(self, locks: Iterable[Owned]) -> None:
        if (owners := dict(locks)) != self.owners:
            self.owners = owners
            self.file.note_change()
