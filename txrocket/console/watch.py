"""What the console has lately seen. A cluster is asked only while someone is looking."""

from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Final, Generic, NamedTuple, TypeVar

from twisted.internet.defer import Deferred

from txrocket.ops.doctor import diagnose_in_steps
from txrocket.ops.finding import Finding
from txrocket.ops.lag import LagWatch
from txrocket.ops.operator import Operator
from txrocket.ops.snapshot import Snapshot, take_snapshot
from txrocket.ops.survey import take_survey
from txrocket.runtime.coalesced import Coalesced

SNAPSHOT_S: Final = 2
FINDINGS_S: Final = 30
HISTORY_S: Final = 600
# What is slow to gather is kept longer, so that gathering takes about this share of the time.
_BUSY_SHARE: Final = 0.01
_MOST_WATCHED_GROUPS: Final = 32
_GROUPS_DIAGNOSED_A_TURN: Final = 500

_T = TypeVar("_T")


class Point(NamedTuple):
    at_s: float
    in_per_s: float
    out_per_s: float
    backlog: int


class _Cached(Generic[_T]):
    def __init__(
        self, operator: Operator, life_s: float, fetch: Callable[[], Coroutine[Any, Any, _T]]
    ) -> None:
        self._operator = operator
        self._life_s = life_s
        self._fetches = Coalesced(lambda: Deferred.fromCoroutine(fetch()))
        self._value: tuple[_T, float] | None = None

    def forget(self) -> None:
        self._value = None

    async def get(self) -> _T:
        await self._fetches.idle()
        if self._value is None or self._operator.now_s > self._value[1]:
            began_s, value, now_s = (
                self._operator.now_s,
                await self._fetches.run(),
                self._operator.now_s,
            )
            life_s = min(max((now_s - began_s) / _BUSY_SHARE, self._life_s), 10 * self._life_s)
            self._value = value, now_s + life_s
        return self._value[0]


class Watch:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.snapshot = _Cached(operator, SNAPSHOT_S, self._take_snapshot)
        self.findings = _Cached(operator, FINDINGS_S, self._diagnose)
        self.history: deque[Point] = deque(maxlen=HISTORY_S)
        self._lags: dict[str, LagWatch] = {}

    def forget(self) -> None:
        """After a change."""
        self.snapshot.forget()
        self.findings.forget()
        self._lags.clear()

    async def _take_snapshot(self) -> Snapshot:
        snapshot = await take_snapshot(self._operator)
        rows = [facts.row for facts in snapshot.brokers]
        self.history.append(
            Point(
                snapshot.at_s,
                sum(row.in_per_s or 0 for row in rows if row.id == 0),
                sum(row.out_per_s or 0 for row in rows),
                sum(
                    reading.backlog for readings in snapshot.groups.values() for reading in readings
                ),
            )
        )
        while self.history[0].at_s < snapshot.at_s - HISTORY_S:
            self.history.popleft()
        return snapshot

    async def _diagnose(self) -> list[Finding]:
        findings, pacer = [], self._operator.pacer(_GROUPS_DIAGNOSED_A_TURN)
        for some in diagnose_in_steps(await take_survey(self._operator)):
            findings += some
            await pacer.spend()
        return findings

    def lag_of(self, group: str) -> LagWatch:
        known = self._lags.pop(group, None)  # so that it becomes the newest
        self._lags[group] = known or LagWatch(self._operator, group, None)
        if len(self._lags) > _MOST_WATCHED_GROUPS:
            del self._lags[next(iter(self._lags))]
        return self._lags[group]
