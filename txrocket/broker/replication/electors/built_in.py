"""An elector for members on one machine, which share a folder in place of etcd."""

import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Final, TypeVar

import msgspec
from twisted.internet.task import deferLater
from zope.interface import implementer

from txrocket.broker.replication.electors.elector import ElectorUnavailable, IElector, Reading
from txrocket.runtime.machine import IWorker, Machine
from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.state_file import parse_state, write_state
from txrocket.wire import fastjson
from txrocket.wire.errors import Malformed

_T = TypeVar("_T")

_VALUE_FILE: Final = "txrocketElection.json"
_LEASE: Final = struct.Struct(">dd")  # its length, and when it ends
_PATIENCE_S: Final = 1.5
_RETRY_S: Final = 0.005


class _Stored(msgspec.Struct):
    revision: int
    value: bytes


def read_value(folder: Path) -> Reading:
    """It blocks, and raises ElectorUnavailable if the file is damaged."""
    path = folder / _VALUE_FILE
    try:
        stored = parse_state(path, SYSTEM.patiently(path.read_bytes), _Stored)
    except FileNotFoundError:
        return Reading(None, 0)
    except Malformed as error:
        raise ElectorUnavailable(f"{path} is damaged: {error}") from None
    return Reading(stored.value, stored.revision)


def lock_value(folder: Path) -> BinaryIO | None:
    """No swap lands until the file that this returns is closed. None if another has the lock."""
    file = (folder / "lock").open("ab")
    if not SYSTEM.try_lock(file.fileno()):
        file.close()
        return None
    return file


@implementer(IElector)
class BuiltInElector:
    """Each member has one, in whatever process. `worker` is its own, and is stopped with it.

    Only a swap takes the lock, so a member that is paused hardly ever holds the others up. Leases
    are not synced, as a power cut ends every master too.
    """

    def __init__(self, machine: Machine, worker: IWorker, folder: Path) -> None:
        self._machine = machine
        self._clock = machine.clock
        self._worker = worker
        self._folder = folder
        self._synced_revision = 0
        self._is_closed = False

    async def _do(self, job: Callable[[], _T]) -> _T:
        try:
            if not self._is_closed:
                result = await self._worker.run(job)
        except OSError as error:
            raise ElectorUnavailable(f"the elector cannot use {self._folder}: {error}") from None
        if self._is_closed:
            raise ElectorUnavailable("the elector is closed")
        return result

    def _read(self) -> Reading:
        reading = read_value(self._folder)
        if reading.revision != self._synced_revision:  # its writer may not have got that far
            self._machine.disk.sync_folder(self._folder)
            self._synced_revision = reading.revision
        return reading

    async def read(self) -> Reading:
        return await self._do(self._read)

    async def swap(self, expected: Reading, value: bytes) -> Reading:
        deadline_s = self._clock.seconds() + _PATIENCE_S
        while (reading := await self._do(lambda: self._try_swap(expected, value))) is None:
            if self._clock.seconds() > deadline_s:
                raise ElectorUnavailable(f"another process keeps {self._folder} locked")
            await deferLater(self._clock, _RETRY_S)
        return reading

    def _try_swap(self, expected: Reading, value: bytes) -> Reading | None:
        if (lock := lock_value(self._folder)) is None:
            return None
        with lock:
            if (reading := self._read()) != expected:
                return reading
            stored = _Stored(reading.revision + 1, value)
            write_state(self._machine.disk, [self._folder / _VALUE_FILE], fastjson.encode(stored))
            self._synced_revision = stored.revision
            return Reading(value, stored.revision)

    def _path_of(self, lease: int) -> Path:
        return self._folder / f"lease-{lease}"

    def _length_s(self, path: Path) -> float | None:
        """None if that lease has ended."""
        with suppress(FileNotFoundError, struct.error):
            length_s, end_s = _LEASE.unpack(SYSTEM.patiently(path.read_bytes))
            return float(length_s) if end_s > self._clock.seconds() else None
        return None

    def _extend(self, lease: int, length_s: float) -> None:
        draft = self._folder / f"draft-{lease}"
        draft.write_bytes(_LEASE.pack(length_s, self._clock.seconds() + length_s))
        SYSTEM.patiently(lambda: draft.replace(self._path_of(lease)))

    async def grant_lease(self, seconds: int) -> int:
        lease = 1 + self._machine.random.getrandbits(62)

        def grant() -> int:
            for path in self._folder.glob("lease-*"):
                if self._length_s(path) is None:
                    path.unlink(missing_ok=True)
            self._extend(lease, seconds)
            return lease

        return await self._do(grant)

    async def renew_lease(self, lease: int) -> bool:
        def renew() -> bool:
            if length_s := self._length_s(self._path_of(lease)):
                self._extend(lease, length_s)
            return length_s is not None

        return await self._do(renew)

    async def has_lease(self, lease: int) -> bool:
        return await self._do(lambda: self._length_s(self._path_of(lease)) is not None)

    async def revoke_lease(self, lease: int) -> None:
        await self._do(lambda: self._path_of(lease).unlink(missing_ok=True))

    async def close(self) -> None:
        self._is_closed = True
        self._worker.stop()
