"""Every ledger of one master's term, and how they stand to the groups' stored offsets."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import attrs

from txrocket.broker.config import BrokerConfig
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.waits import Waits
from txrocket.broker.tables.offsets import Offsets
from txrocket.store.derived.queues import QueueKey


@attrs.define(eq=False)
class Readership:
    """One group on one topic."""

    group: str
    topic: str
    ledgers: dict[int, Ledger] = attrs.Factory(dict)  # by queue id
    sharing: int | None = None  # popShareQueueNum, if its request mode is POP
    # A ledger counts only beside a stored offset, so none is opened while one may be unsaved.
    unsaved_starts: int = 1
    next_queue: int = 0


class Ledgers:
    """A group's stored offset follows its ledger's floor, so a pull goes on from there and misses
    nothing. An offset from anywhere else overrules the ledger, which is then dropped.
    """

    def __init__(self, config: BrokerConfig, offsets: Offsets, waits: Waits) -> None:
        self._config = config
        self._offsets = offsets
        self.waits = waits
        self._by_topic: dict[str, dict[str, Readership]] = {}  # then by group
        self._by_group: dict[str, dict[str, Readership]] = {}  # then by topic
        self._in_flight: Counter[str] = Counter()  # by group
        self.total_in_flight = self.readership_count = 0
        self.is_loaded = False
        # What the log does not have yet. Until it is loaded, any ledger may be among the dropped.
        self.dropped: set[tuple[str, QueueKey]] = set()
        self.changed: dict[Ledger, None] = {}
        self.changed_modes: set[tuple[str, str]] = set()
        self._tell_of_change: Callable[[], None] = lambda: None

    def on_change(self, listener: Callable[[], None]) -> None:
        self._tell_of_change = listener

    def take_overruled(self) -> set[tuple[str, QueueKey]]:
        """For the end of loading: where offsets have been set meanwhile."""
        overruled, self.dropped, self.is_loaded = self.dropped, set(), True
        return overruled

    def mark_noted(self) -> None:
        for ledger in self.changed:
            ledger.noted_cursor, ledger.changed = ledger.cursor, set()
        self.dropped, self.changed, self.changed_modes = set(), {}, set()

    def find(self, group: str, topic: str) -> Readership | None:
        readers = self._by_topic.get(topic)
        return readers.get(group) if readers else None

    def of(self, group: str, topic: str) -> Mapping[int, Ledger]:
        readership = self.find(group, topic)
        return readership.ledgers if readership else {}

    def readership(self, group: str, topic: str) -> Readership:
        """It is added if need be."""
        if (readership := self.find(group, topic)) is None:
            readership = Readership(group, topic)
            self.readership_count += 1
            self._by_topic.setdefault(topic, {})[group] = readership
            self._by_group.setdefault(group, {})[topic] = readership
        return readership

    def readerships(self) -> list[Readership]:
        return [each for readers in self._by_topic.values() for each in readers.values()]

    def __iter__(self) -> Iterator[Ledger]:
        """They may change meanwhile."""
        for readership in self.readerships():
            yield from (ledger for ledger in list(readership.ledgers.values()) if ledger.is_open)

    def adopt(self, ledger: Ledger) -> None:
        topic, queue_id = ledger.key
        self.readership(ledger.group, topic).ledgers[queue_id] = ledger
        self._count(ledger.group, ledger.in_flight)
        self._offsets.commit(ledger.group, ledger.key, ledger.floor)

    def room(self, group: str) -> int:
        """How many more messages the group may have in flight."""
        return min(
            self._config.max_group_in_flight - self._in_flight.get(group, 0),
            self._config.max_in_flight - self.total_in_flight,
        )

    def note_change(self, ledger: Ledger, more_in_flight: int = 0) -> None:
        if more_in_flight:
            self._count(ledger.group, more_in_flight)
        self._offsets.commit(ledger.group, ledger.key, ledger.floor)
        self.changed[ledger] = None
        self._tell_of_change()

    def _count(self, group: str, more: int) -> None:
        if more < 0 and self.room(group) <= 0:
            is_broker_full = self.total_in_flight >= self._config.max_in_flight
            self.waits.nudge_groups(None if is_broker_full else group)
        self.total_in_flight += more
        self._in_flight[group] += more
        if not self._in_flight[group]:
            del self._in_flight[group]

    def set_mode(self, group: str, topic: str, sharing: int | None) -> None:
        self.readership(group, topic).sharing = sharing
        self.changed_modes.add((group, topic))
        self._tell_of_change()

    def overrule(self, group: str, key: QueueKey) -> None:
        """For when the group's offset has been set by a pull or by an operator."""
        if not self.is_loaded:
            self.dropped.add((group, key))
        elif self._by_topic and (readership := self.find(group, key[0])):
            if ledger := readership.ledgers.pop(key[1], None):
                self._drop(ledger)
            self.waits.nudge(group, key)

    def _drop(self, ledger: Ledger) -> None:
        self._count(ledger.group, -ledger.in_flight)
        ledger.close()
        self.changed.pop(ledger, None)
        self.dropped.add((ledger.group, ledger.key))
        self._tell_of_change()

    def forget_topic(self, topic: str) -> None:
        self._forget(self._by_topic.get(topic, {}))

    def forget_group(self, group: str) -> None:
        self._forget(self._by_group.get(group, {}))

    def _forget(self, readerships: dict[str, Readership]) -> None:
        for readership in list(readerships.values()):
            group, topic = readership.group, readership.topic
            while readership.ledgers:
                self._drop(readership.ledgers.popitem()[1])
            if readership.sharing is not None:
                self.set_mode(group, topic, None)
            for index, outer, inner in (
                (self._by_topic, topic, group),
                (self._by_group, group, topic),
            ):
                del index[outer][inner]
                if not index[outer]:
                    del index[outer]
            self.readership_count -= 1
            self.waits.end_all(group, topic)
