"""Long polling for pops. They wait in lines, and news wakes only the first of a line."""

from collections import OrderedDict, deque
from collections.abc import Collection
from typing import Final, NamedTuple

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.broker.clients.session import Channel
from txrocket.broker.consuming.holds import WAKES_A_TURN, Hold, Holds
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.wire.codes import ALL_QUEUES, PopCode

MAX_LINE: Final = 10_000
# A client that is told of messages has this long to pop them before the next is told too.
HEAD_START_S: Final = 0.01


class Interest(NamedTuple):
    """Pops with the same interest can stand in for each other."""

    group: str
    key: QueueKey  # its queue id may be ALL_QUEUES
    is_orderly: bool


class _Line:
    def __init__(self) -> None:
        self.holds: dict[Hold, None] = {}
        self.idle: OrderedDict[Hold, None] = OrderedDict()


class Waits:
    """Whoever is woken must nudge its line again if it leaves messages behind.

    Waking is left to the reactor's next turn, as news comes from within writes to the log.
    """

    def __init__(self, clock: IReactorTime, holds: Holds) -> None:
        self._clock = clock
        self._holds = holds
        self._by_key: dict[QueueKey, dict[Interest, _Line]] = {}
        self._by_group: dict[str, dict[Interest, _Line]] = {}
        self._nudged: OrderedDict[Interest, None] = OrderedDict()
        self._waker = Alarm(clock, self._wake_some)
        self._later: deque[tuple[float, Interest]] = deque()
        self._later_alarm = Alarm(clock, self._nudge_those_due)

    def _line(self, interest: Interest) -> _Line | None:
        lines = self._by_key.get(interest.key)
        return lines.get(interest) if lines else None

    def count(self, interest: Interest) -> int:
        line = self._line(interest)
        return len(line.holds) if line else 0

    def join(self, channel: Channel, interest: Interest, timeout_s: float) -> Hold:
        """The caller must `leave`."""
        if self.count(interest) >= MAX_LINE:
            raise Refusal(PopCode.POLLING_FULL, f"{MAX_LINE} of the group's pops wait here already")
        hold = self._holds.open(channel, interest, timeout_s)
        if (line := self._line(interest)) is None:
            line = self._by_key.setdefault(interest.key, {})[interest] = _Line()
            self._by_group.setdefault(interest.group, {})[interest] = line
        line.holds[hold] = None
        return hold

    def turn(self, hold: Hold, interest: Interest) -> Deferred[bool]:
        """Fire True when there may be something for it, or False when its wait is over."""
        self._by_key[interest.key][interest].idle[hold] = None
        return hold.growth()

    def leave(self, hold: Hold, interest: Interest) -> None:
        self._holds.close(hold)
        line = self._by_key[interest.key][interest]
        del line.holds[hold]
        line.idle.pop(hold, None)
        if not line.holds:
            del self._by_key[interest.key][interest], self._by_group[interest.group][interest]
            if not self._by_key[interest.key]:
                del self._by_key[interest.key]
            if not self._by_group[interest.group]:
                del self._by_group[interest.group]

    def queues_grew(self, queues: Collection[ConsumeQueue]) -> None:
        if awaited := self._by_key:
            for queue in queues:
                for key in (queue.key, (queue.key[0], ALL_QUEUES)):
                    for interest in awaited.get(key, ()):
                        self.nudge_line(interest)

    def nudge(self, group: str, key: QueueKey, only_orderly: bool = False) -> None:
        """The group may have something to pop in that queue."""
        if group in self._by_group:
            for wanted in (key, (key[0], ALL_QUEUES)):
                for is_orderly in (True,) if only_orderly else (False, True):
                    if self._line(interest := Interest(group, wanted, is_orderly)):
                        self.nudge_line(interest)

    def nudge_groups(self, only: str | None) -> None:
        for group in self._by_group if only is None else (only,):
            for interest in self._by_group.get(group, ()):
                self.nudge_line(interest)

    def nudge_line(self, interest: Interest) -> None:
        if not self._nudged:
            self._waker.set_by(0)
        self._nudged[interest] = None

    def nudge_line_later(self, interest: Interest) -> None:
        self._later.append((self._clock.seconds() + HEAD_START_S, interest))
        self._later_alarm.set_by(HEAD_START_S)

    def _nudge_those_due(self) -> None:
        now_s = self._clock.seconds()
        while self._later and not now_s < self._later[0][0] <= now_s + HEAD_START_S:
            self.nudge_line(self._later.popleft()[1])
        if self._later:
            self._later_alarm.set(self._later[0][0] - now_s)

    def _wake_some(self) -> None:
        for _ in range(min(len(self._nudged), WAKES_A_TURN)):
            line = self._line(self._nudged.popitem(last=False)[0])
            if line and line.idle:
                line.idle.popitem(last=False)[0].wake()
        if self._nudged:
            self._waker.set_by(0)

    def end_all(self, group: str | None = None, topic: str | None = None) -> None:
        """Of that group on that topic, or of everyone."""
        groups = self._by_group.values() if group is None else [self._by_group.get(group, {})]
        self._holds.end(
            [
                hold
                for lines in groups
                for interest, line in lines.items()
                if topic in (None, interest.key[0])
                for hold in line.holds
            ]
        )

    def stop(self) -> None:
        self.end_all()
        self._waker.clear()
        self._later_alarm.clear()
