"""The settings of consumer groups, and `subscriptionGroup.json`."""

from typing import Final

from txrocket._errors import Refusal
from txrocket.broker.config import MAX_QUEUES, BrokerConfig
from txrocket.broker.tables.offsets import Offsets
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import now_ms
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import DataVersion, GroupConfig, GroupTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response
from txrocket.wire.names import BUILT_IN_GROUPS, SYSTEM_GROUP_PREFIX, check_group_name

MAX_GROUPS: Final = 30_000


class Groups:
    def __init__(self, machine: Machine, config: BrokerConfig, offsets: Offsets) -> None:
        self._clock = machine.clock
        self._config = config
        self._offsets = offsets
        self.file = StateFile(machine, config.state_folder / "subscriptionGroup.json", self._encode)
        saved = self.file.load(GroupTable) or GroupTable({}, DataVersion(0, now_ms(self._clock)))
        self.by_name = {name: GroupConfig(name) for name in BUILT_IN_GROUPS} | saved.groups
        self._version = saved.data_version

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.UpdateGroup, self._update)
        handlers.add(requests.DeleteGroup, self._delete)
        handlers.add(requests.GetAllGroups, lambda *_: response(self._encode()))

    def _encode(self) -> bytes:
        return fastjson.encode(GroupTable(self.by_name, self._version))

    def adopt(self, masters: GroupTable) -> None:
        if masters.groups != self.by_name:
            self.by_name = masters.groups
            self._note_change()

    def find(self, name: str) -> GroupConfig | None:
        """A group is created on first use, if the broker allows that."""
        group = self.by_name.get(name)
        if group is None and (
            self._config.auto_create_groups or name.startswith(SYSTEM_GROUP_PREFIX)
        ):
            self._put(group := GroupConfig(name))
        return group

    def require(self, name: str) -> GroupConfig:
        if group := self.find(name):
            return group
        raise Refusal(
            ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST,
            f"no group {quoted(name)} on {self._config.name}; "
            "create it with mqadmin updateSubGroup",
        )

    def _put(self, group: GroupConfig) -> None:
        check_group_name(group.group_name)
        if group.group_name not in self.by_name and len(self.by_name) >= MAX_GROUPS:
            raise BadRequest(f"cannot create {group.group_name}: the limit is {MAX_GROUPS} groups")
        self.by_name[group.group_name] = group
        self._note_change()

    def _note_change(self) -> None:
        self._version = DataVersion(self._version.counter + 1, now_ms(self._clock))
        self.file.note_change()
        self.file.save_quietly()

    async def _update(self, _: requests.UpdateGroup, call: Call) -> Command:
        group = fastjson.decode(call.command.body, GroupConfig)
        if group.retry_queue_nums > MAX_QUEUES:
            raise BadRequest(f"retryQueueNums is at most {MAX_QUEUES}")
        self._put(group)
        await self.file.save()
        return response()

    async def _delete(self, request: requests.DeleteGroup, _: Call) -> Command:
        if self.by_name.pop(request.group_name, None):
            self._note_change()
        if request.remove_offset:
            self._offsets.forget_group(request.group_name)
            await self._offsets.file.save()
        await self.file.save()
        return response()
