"""Whether a broker may write: a slave never, and a promoted one only after a wait.

Consumers may have read further on the dead master than this log goes. New messages will reuse
those offsets, so none is taken until the consumers have had time to come and be sent back. A
`Fence` catches the groups that come later still.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

import msgspec
from twisted.logger import Logger

from txrocket.broker.config import BrokerConfig
from txrocket.broker.replication.fence import Fence
from txrocket.broker.tables.offsets import Offsets
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import Alarm
from txrocket.store.store import Store
from txrocket.wire import fastjson

_log = Logger()

# Not for good, as it also sends back a consumer that chose a later offset for itself.
FENCE_S: Final = 15 * 60


class _Saved(msgspec.Struct, rename="camel"):
    was_slave: bool = False


class Role:
    def __init__(
        self, machine: Machine, config: BrokerConfig, store: Store, offsets: Offsets
    ) -> None:
        self._clock = machine.clock
        self._config = config
        self._store = store
        self._offsets = offsets
        path = config.state_folder / "txrocketRole.json"
        self.file = StateFile(machine, path, lambda: fastjson.encode(self._saved))
        self._saved = self.file.load(_Saved) or _Saved()
        self._alarm: Alarm | None = None
        if config.is_slave:
            store.write_ban = f"this broker is a slave of {config.name}; only its master writes"
            if not self._saved.was_slave:
                self._saved.was_slave = True
                self.file.save_now()
        elif self._saved.was_slave:
            store.write_ban = (
                f"{config.name} has just been promoted, and only serves reads for its first "
                f"{config.promotion_wait_ms} ms (promotionReadOnlyTime in broker.conf)"
            )
            offsets.pull_back()
            offsets.fence = Fence(store.lookup)

    def when_writable(self, begin: Callable[[], None]) -> None:
        def end_promotion() -> None:
            _log.info("The promotion is over; taking sends")
            self._store.write_ban = None
            if self._offsets.fence:
                self._offsets.fence.is_open = True
            self._alarm = Alarm(self._clock, partial(setattr, self._offsets, "fence", None))
            self._alarm.set(FENCE_S)
            self._saved.was_slave = False
            self.file.note_change()
            begin()

        if self._store.write_ban is None:
            begin()
        elif not self._config.is_slave:
            _log.warn("{ban}", ban=self._store.write_ban)
            self._alarm = Alarm(self._clock, end_promotion)
            self._alarm.set(self._config.promotion_wait_ms / 1000)

    def stop(self) -> None:
        if self._alarm:
            self._alarm.clear()
