"""The settings of consumer groups, and `subscriptionGroup.json`."""

from itertools import islice
from typing import Final

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import now_ms
from txrocket.wire import fastjson
from txrocket.wire.bodies import DataVersion, GroupConfig, GroupTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import BUILT_IN_GROUPS, SYSTEM_GROUP_PREFIX, check_group_name

MAX_GROUPS: Final = 30_000


class Groups:
    def __init__(self, machine: Machine, config: BrokerConfig) -> None:
        self._clock = machine.clock
        self._config = config
        self.file = StateFile(machine, config.state_folder / "subscriptionGroup.json", self.encode)
        saved = self.file.load(GroupTable) or GroupTable({}, DataVersion(0, now_ms(self._clock)))
        self.by_name = {name: GroupConfig(name) for name in BUILT_IN_GROUPS} | saved.groups
        self.version = saved.data_version
        self.unrecorded: dict[str, None] = {}  # created on first use, and not noted in the log

    def encode(self) -> bytes:
        return fastjson.encode(GroupTable(self.by_name, self.version))

    def adopt(self, masters: GroupTable) -> None:
        self.unrecorded.clear()
        if masters.groups != self.by_name:
            self.by_name = masters.groups
            self._note_change()

    def find(self, name: str) -> GroupConfig | None:
        """Its settings, or those that its first use would give it. This creates nothing."""
        if group := self.by_name.get(name):
            return group
        if self._config.auto_create_groups or name.startswith(SYSTEM_GROUP_PREFIX):
            self.check_room_for(name)
            return GroupConfig(name)
        return None

    def require(self, name: str) -> GroupConfig:
        if group := self.find(name):
            return group
        raise Refusal(
            ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST,
            f"no group {quoted(name)} on {self._config.name}; "
            "create it with mqadmin updateSubGroup",
        )

    def provide(self, name: str) -> None:
        """Create it on its first use, if the broker allows that."""
        if name not in self.by_name and (group := self.find(name)):
            self.put(group)
            self.unrecorded[name] = None

    def some_unrecorded(self, limit: int) -> list[GroupConfig]:
        return [self.by_name[name] for name in islice(self.unrecorded, limit)]

    def mark_recorded(self, groups: list[GroupConfig]) -> None:
        for group in groups:
            del self.unrecorded[group.group_name]

    def check_room_for(self, name: str) -> None:
        check_group_name(name)
        if name not in self.by_name and len(self.by_name) >= MAX_GROUPS:
            raise BadRequest(f"cannot create {name}: the limit is {MAX_GROUPS} groups")

    def put(self, group: GroupConfig) -> None:
        self.by_name[group.group_name] = group
        self._note_change()

    def delete(self, name: str) -> None:
        self.unrecorded.pop(name, None)
        if self.by_name.pop(name, None):
            self._note_change()

    def _note_change(self) -> None:
        self.version = DataVersion(self.version.counter + 1, now_ms(self._clock))
        self.file.note_change()
        self.file.save_soon(len(self.by_name))
