"""What a store has to remember of its broker's earlier roles."""

import msgspec

from txrocket.broker.config import BrokerConfig
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.wire import fastjson

ROLE_FILE = "txrocketRole.json"

QueueEnds = dict[str, dict[int, int]]  # by topic and queue id


class RoleHistory(msgspec.Struct, rename="camel", frozen=True):
    was_slave: bool = False  # and has taken no sends since
    fence: QueueEnds | None = None  # of a promotion, for as long as that holds
    divergence: str | None = None  # how a slave's log was last seen to differ from its master's


class RoleFile:
    def __init__(self, machine: Machine, config: BrokerConfig) -> None:
        path = config.state_folder / ROLE_FILE
        self.file = StateFile(machine, path, lambda: fastjson.encode(self.history))
        self.history = self.file.load(RoleHistory) or RoleHistory()

    def note(self, history: RoleHistory) -> None:
        """The caller saves `file`, and knows whether that has to be waited for."""
        if history != self.history:
            self.history = history
            self.file.note_change()
