"""Tells a group's members to share out the queues now, rather than at their next 20 s round."""

from collections.abc import Mapping
from functools import partial
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.consumer_group import ConsumerGroup
from txrocket.runtime.chores import Chore, Chores
from txrocket.runtime.timing import Alarm

SMALL_GROUP: Final = 16
# A wait that grows with the group keeps its notices to about a thousand a second.
_WAIT_A_MEMBER_S: Final = 0.001
_SHORTEST_WAIT_S: Final = 0.1
LONGEST_WAIT_S: Final = 1
NOTICES_A_TURN: Final = 200


class Notices:
    """A small group is told at once. A larger one is told once of all changes in a short time."""

    def __init__(self, clock: IReactorTime, groups: Mapping[str, ConsumerGroup]) -> None:
        self._clock = clock
        self._groups = groups
        self._chores = Chores(clock, NOTICES_A_TURN)
        # The groups whose round has not begun, and so will cover a further change too.
        self._owed: dict[str, Alarm | None] = {}

    def group_changed(self, name: str) -> None:
        if name in self._owed:
            return
        size = len(self._groups[name].members)
        if size <= SMALL_GROUP:
            self._owed[name] = None
            self._begin_round(name)
        else:
            alarm = self._owed[name] = Alarm(self._clock, partial(self._begin_round, name))
            alarm.set(min(max(size * _WAIT_A_MEMBER_S, _SHORTEST_WAIT_S), LONGEST_WAIT_S))

    def stop(self) -> None:
        self._chores.stop()
        for alarm in filter(None, self._owed.values()):
            alarm.clear()

    def _begin_round(self, name: str) -> None:
        self._chores.add(self._tell_members(name))

    def _tell_members(self, name: str) -> Chore:
        del self._owed[name]
        if group := self._groups.get(name):
            for channel in list(group.members):
                if channel in group.members:
                    channel.members_changed(name)
                yield 1
