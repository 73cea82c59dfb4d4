"""How far behind each group is, and whether it is catching up."""

from collections import deque
from typing import Final

import msgspec

from txrocket._errors import InvalidArgument
from txrocket._values import Queue
from txrocket.client._admin import Lag
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.wire.errors import quoted
from txrocket.wire.names import is_system_group

WINDOW_S: Final = 60
_QUEUES_A_TURN: Final = 3000

_Sample = dict[tuple[str, Queue], Lag]


class LagRow(msgspec.Struct):
    """Without a broker and a queue, it is the group's total for the topic."""

    group: str
    topic: str
    broker: str | None
    queue_id: int | None
    backlog: int
    oldest_s: float | None
    in_per_s: float | None
    out_per_s: float | None
    trend: str | None = None
    drain_s: float | None = None
    in_flight: int = 0  # of the backlog

    def __post_init__(self) -> None:
        self.find_trend()

    def find_trend(self) -> None:
        if not self.backlog:
            self.trend, self.drain_s = "caught up", 0
        elif self.in_per_s is not None and self.out_per_s is not None:
            gain = self.out_per_s - self.in_per_s
            self.drain_s = self.backlog / gain if gain > 0 else None
            self.trend = "draining" if gain > 0 else "growing" if gain < 0 else "standing"


class LagWatch:
    """Rates come from how offsets move between its samples, which every broker can tell."""

    def __init__(self, operator: Operator, group: str | None, topic: str | None) -> None:
        self._operator = operator
        self._group = group
        self._topic = topic
        self._samples: deque[tuple[float, _Sample]] = deque()

    async def sample(self) -> None:
        if self._group is None:
            everyone = (await self._operator.positions()).items()
            positions = {group: lags for group, lags in everyone if not is_system_group(group)}
        elif lags := await self._operator.progress(self._group):
            positions = {self._group: lags}
        else:
            raise InvalidArgument(f"no broker has an offset of group {quoted(self._group)}")
        sample: _Sample = {}
        pacer = self._operator.pacer(_QUEUES_A_TURN)
        for group, lags in positions.items():
            for queue in sorted(lags):
                if self._topic in (None, queue.topic):
                    sample[group, queue] = lags[queue]
                await pacer.spend()
        self._samples.append((now_s := self._operator.now_s, sample))
        while len(self._samples) > 2 and self._samples[0][0] < now_s - WINDOW_S:
            self._samples.popleft()

    async def rows(self) -> list[LagRow]:
        """As of the last sample: each total, followed by its queues."""
        (then_s, before), (now_s, latest) = self._samples[0], self._samples[-1]
        behind = list({(g, q.topic, q.broker) for (g, q), lag in latest.items() if lag.unread})
        answers = await a_few_at_a_time(self._operator.waits_s(*place) for place in behind)
        waits = dict(zip(behind, answers, strict=True))
        by_topic: dict[tuple[str, str], list[LagRow]] = {}
        pacer = self._operator.pacer(_QUEUES_A_TURN)
        for (group, queue), lag in latest.items():
            await pacer.spend()
            old, span_s = before.get((group, queue)), now_s - then_s
            rates = (
                [max(new - was, 0) / span_s for new, was in zip(lag, old, strict=True)]
                if old and span_s
                else None
            )
            out_per_s, in_per_s = rates or (None, None)
            oldest_s = waits[group, queue.topic, queue.broker].get(queue) if lag.unread else None
            row = LagRow(
                group, *queue, lag.unread, oldest_s, in_per_s, out_per_s, in_flight=lag.in_flight
            )
            by_topic.setdefault((group, queue.topic), []).append(row)
        return [row for rows in by_topic.values() for row in (_total(rows), *rows)]


def _total(rows: list[LagRow]) -> LagRow:
    def summed(rates: list[float | None]) -> float | None:
        return None if None in rates else sum(rate or 0 for rate in rates)

    return LagRow(
        *(rows[0].group, rows[0].topic, None, None),
        sum(row.backlog for row in rows),
        max((row.oldest_s for row in rows if row.oldest_s is not None), default=None),
        summed([row.in_per_s for row in rows]),
        summed([row.out_per_s for row in rows]),
        in_flight=sum(row.in_flight for row in rows),
    )
