"""What a broker counts as it works. Sends are counted a write at a time, from their queues."""

import bisect
import itertools
import time
from typing import Final

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket.broker.metrics.rates import SLOT_S, Rates, Tally
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.histogram import Histogram
from txrocket.runtime.slices import Pacer, next_turn
from txrocket.runtime.timing import Repeater, now_ms
from txrocket.store.commit_point import CommitPoint
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.wire.names import POP_NOTES_TOPIC, TABLE_NOTES_TOPIC

# Apache's, which monitoring tools know by these names. Each holds the times below its bound.
LATENCY_BUCKETS_MS: Final = {
    "<=0ms": 1,
    "0~10ms": 10,
    "10~50ms": 50,
    "50~100ms": 100,
    "100~200ms": 200,
    "200~500ms": 500,
    "500ms~1s": 1000,
    "1~2s": 2000,
    "2~3s": 3000,
    "3~4s": 4000,
    "4~5s": 5000,
    "5~10s": 10_000,
    "10s~": float("inf"),
}
_BOUNDS_MS: Final = list(LATENCY_BUCKETS_MS.values())
_SLOTS_A_MINUTE: Final = 60 // SLOT_S
KEYS_A_TURN: Final = 3000


class Statistics:
    def __init__(self, clock: IReactorTime, commit_point: CommitPoint) -> None:
        self.clock = clock
        self.started_ms = now_ms(clock)
        self.stored = Rates()  # by topic
        self.pulled = Rates()  # these three by topic and group
        self.sent_back = Rates()
        self.missed = Rates()
        self.failed_sends = self.throttled_sends = 0
        self.send_times = Histogram()
        self.slowest_send_ms = self.slowest_pull_ms = 0.0
        self._latencies = [[0] * len(_BOUNDS_MS)]  # the newest slot's come last
        # The counts of stored and of pulled messages as today began, and as yesterday did.
        self.at_midnight = self.at_midnight_before = 0, 0
        self._day = self._today()
        self._grown: set[ConsumeQueue] = set()
        closings = Coalesced(lambda: Deferred.fromCoroutine(self._close_slot()))
        self.sampler = Repeater(clock, SLOT_S, closings.run)
        commit_point.on_growth(self._grown.update)

    def _today(self) -> int:
        return time.localtime(self.clock.seconds()).tm_yday

    def note_sends(self, count: int, began_s: float) -> None:
        elapsed_ms = (self.clock.seconds() - began_s) * 1000
        self.send_times.observe(elapsed_ms / 1000, count)
        self._latencies[-1][bisect.bisect(_BOUNDS_MS, elapsed_ms)] += count
        if elapsed_ms > self.slowest_send_ms:
            self.slowest_send_ms = elapsed_ms

    def note_failed_sends(self, count: int) -> None:
        self.failed_sends += count

    def note_throttled_send(self) -> None:
        self.throttled_sends += 1

    def note_read(self, began_s: float) -> None:
        self.slowest_pull_ms = max(self.slowest_pull_ms, (self.clock.seconds() - began_s) * 1000)

    def note_pull(self, topic: str, group: str, messages: int, size: int) -> None:
        tally = (self.pulled if messages else self.missed).current[topic, group]
        tally.messages += messages
        tally.size += size
        tally.times += 1

    def catch_up(self) -> None:
        """Count what has been stored lately, in up to KEYS_A_TURN queues."""
        for _ in range(min(len(self._grown), KEYS_A_TURN)):
            queue = self._grown.pop()
            messages, size = queue.take_added()
            if (topic := queue.key[0]) not in (TABLE_NOTES_TOPIC, POP_NOTES_TOPIC):  # no messages
                self.stored.current[topic].add(Tally(messages, size, messages))

    async def catch_up_in_slices(self) -> None:
        further_turns = len(self._grown) // KEYS_A_TURN
        self.catch_up()
        for _ in range(further_turns):
            await next_turn(self.clock)
            self.catch_up()

    async def _close_slot(self) -> None:
        await self.catch_up_in_slices()
        all_rates = self.stored, self.pulled, self.sent_back, self.missed
        pacer = Pacer(self.clock, KEYS_A_TURN)
        for _ in itertools.chain(*[rates.close_slot() for rates in all_rates]):
            await pacer.spend()
        self._latencies = [*self._latencies[-_SLOTS_A_MINUTE:], [0] * len(_BOUNDS_MS)]
        if self._day != (today := self._today()):
            self._day, self.at_midnight_before = today, self.at_midnight
            self.at_midnight = self.stored.ever.messages, self.pulled.ever.messages

    @property
    def latency_counts(self) -> list[int]:
        """The last minute's sends in each bucket."""
        return [sum(counts) for counts in zip(*self._latencies, strict=True)]

    def latency_ms(self, quantile: float) -> float:
        """A bound that this share of the last minute's sends kept to."""
        totals = list(itertools.accumulate(self.latency_counts))
        bound_ms = _BOUNDS_MS[bisect.bisect_left(totals, totals[-1] * quantile)]
        return min(bound_ms, self.slowest_send_ms) if totals[-1] else 0
