"""What the console has lately seen. A cluster is asked only while someone is looking."""

from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Final, Generic, NamedTuple, TypeVar

from twisted.internet.defer import Deferred, DeferredLock

from txrocket.console.flow import Flow, FlowMeter
from txrocket.ops.coverage import Coverage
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
_RATES_A_TURN: Final = 3000

_T = TypeVar("_T")


class Point(NamedTuple):
    at_s: float
    in_per_s: float | None
    out_per_s: float | None
    backlog: int


class Figures(NamedTuple):
    snapshot: Snapshot
    flow: Flow


class _Kept(NamedTuple):
    value: Any
    at_s: float
    until_s: float
    coverage: Coverage
    change_count: int


class _Cached(Generic[_T]):
    """A value is dropped when it is old, after a change, and when a server comes or goes."""

    def __init__(
        self,
        operator: Operator,
        life_s: float,
        fetch: Callable[[Coverage], Coroutine[Any, Any, _T]],
    ) -> None:
        self._operator = operator
        self._life_s = life_s
        self._fetch = fetch
        self._turns = DeferredLock()
        self._kept: _Kept | None = None
        self._change_count = 0

    def forget(self) -> None:
        self._change_count += 1

    async def get(self, coverage: Coverage) -> tuple[_T, float]:
        """With the time at which it was gathered."""
        change_count = self._change_count
        async with self._turns:
            kept, began_s = self._kept, self._operator.now_s
            is_current = kept and kept.change_count >= change_count and kept.coverage == coverage
            if not (kept and is_current and began_s <= kept.until_s):
                change_count, value = self._change_count, await self._fetch(coverage)
                now_s = self._operator.now_s
                life_s = min(max((now_s - began_s) / _BUSY_SHARE, self._life_s), 10 * self._life_s)
                kept = self._kept = _Kept(value, began_s, now_s + life_s, coverage, change_count)
            return kept.value, kept.at_s


class Watch:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.roll_calls = Coalesced(lambda: Deferred.fromCoroutine(operator.call_roll()))
        self.snapshot = _Cached(operator, SNAPSHOT_S, self._take_snapshot)
        self.findings = _Cached(operator, FINDINGS_S, self._diagnose)
        self.history: deque[Point] = deque(maxlen=HISTORY_S)
        self._meter = FlowMeter()
        self._lags: dict[str, LagWatch] = {}

    def forget(self) -> None:
        """After a change."""
        self.snapshot.forget()
        self.findings.forget()

    def forget_progress(self) -> None:
        """After a group was moved."""
        self._meter.forget_groups()
        self._lags.clear()

    async def _take_snapshot(self, coverage: Coverage) -> Figures:
        snapshot = await take_snapshot(self._operator, coverage)
        flow = await self._meter.measure(snapshot, self._operator.pacer(_RATES_A_TURN))
        in_per_s, out_per_s = (
            sum(rates.values()) if rates else None
            for rates in (flow.into_broker, flow.out_of_broker)
        )
        backlog = sum(map(snapshot.backlog, snapshot.groups))
        self.history.append(Point(snapshot.at_s, in_per_s, out_per_s, backlog))
        while self.history[0].at_s < snapshot.at_s - HISTORY_S:
            self.history.popleft()
        return Figures(snapshot, flow)

    async def _diagnose(self, coverage: Coverage) -> list[Finding]:
        findings, pacer = [], self._operator.pacer(_GROUPS_DIAGNOSED_A_TURN)
        for some in diagnose_in_steps(await take_survey(self._operator, coverage)):
            findings += some
            await pacer.spend()
        return findings

    def lag_of(self, group: str) -> LagWatch:
        known = self._lags.pop(group, None)  # so that it becomes the newest
        self._lags[group] = known or LagWatch(self._operator, group, None)
        if len(self._lags) > _MOST_WATCHED_GROUPS:
            del self._lags[next(iter(self._lags))]
        return self._lags[group]
