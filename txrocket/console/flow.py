"""The rates that every page shows. They come from how offsets move from one snapshot to the next.

A broker's own count of what it hands out would be higher than what consumers get done, as they
fetch ahead and fetch again.
"""

from collections import defaultdict
from typing import Final, NamedTuple

from txrocket.ops.snapshot import Snapshot
from txrocket.runtime.slices import Pacer

# A rate covers between one and two of these, or else the time since somebody began to look.
STEP_S: Final = 30
_LONGEST_GAP_S: Final = 4 * STEP_S


class _Marks(NamedTuple):
    """A count as it was at two earlier times."""

    older_s: float
    older: int
    newer_s: float
    newer: int


class Flow:
    """Messages a second. `get` gives None for what has not been measured yet."""

    def __init__(self) -> None:
        self.into_topic: dict[str, float] = defaultdict(float)
        self.into_broker: dict[str, float] = defaultdict(float)
        self.out_by_group: dict[str, float] = defaultdict(float)
        self.out_by_reading: dict[tuple[str, str], float] = defaultdict(float)
        self.out_of_broker: dict[str, float] = defaultdict(float)


class FlowMeter:
    def __init__(self) -> None:
        # By broker and topic, and by broker, group and topic.
        self._marks: dict[tuple[str, ...], _Marks] = {}

    def forget_groups(self) -> None:
        """After a group was moved, which is not consuming."""
        self._marks = {key: marks for key, marks in self._marks.items() if len(key) == 2}

    async def measure(self, snapshot: Snapshot, pacer: Pacer) -> Flow:
        now_s, flow, before, after = (
            snapshot.at_s,
            Flow(),
            self._marks,
            dict[tuple[str, ...], _Marks](),
        )

        def rate(key: tuple[str, ...], count: int) -> float | None:
            marks = before.get(key)
            if marks is None or count < marks.newer or now_s - marks.newer_s > _LONGEST_GAP_S:
                marks = _Marks(now_s, count, now_s, count)
            elif now_s - marks.newer_s >= STEP_S:
                marks = _Marks(marks.newer_s, marks.newer, now_s, count)
            after[key] = marks
            return (
                (count - marks.older) / (now_s - marks.older_s) if now_s > marks.older_s else None
            )

        for broker, summary in snapshot.summaries.items():
            for name, topic in summary.topics.items():
                if (per_s := rate((broker, name), topic.end)) is not None:
                    flow.into_topic[name] += per_s
                    flow.into_broker[broker] += per_s * snapshot.is_users(name)
                    flow.out_of_broker[broker] += 0
                await pacer.spend()
            for reading in summary.readings:
                key = broker, reading.group, reading.topic
                if (
                    reading.group in snapshot.groups
                    and (per_s := rate(key, reading.committed)) is not None
                ):
                    flow.out_by_group[reading.group] += per_s
                    flow.out_by_reading[reading.group, reading.topic] += per_s
                    flow.out_of_broker[broker] += per_s
                await pacer.spend()
        self._marks = after
        return flow
