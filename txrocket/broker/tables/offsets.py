"""How far each group has read each queue, and `consumerOffset.json`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Final, NamedTuple

from twisted.logger import Logger

from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.offset_pages import OffsetPages, Pair, encode_entry
from txrocket.runtime.machine import Machine
from txrocket.runtime.slices import Pacer
from txrocket.runtime.state_file import StateFile
from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson
from txrocket.wire.bodies import ConsumerOffsets
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import LOST_TOPIC, check_group_name, check_topic_name

_log = Logger()

MAX_TOPIC_GROUP_PAIRS: Final = 200_000
# Not a group's: where the log ended when all offsets were found to be lost.
_LOSS_KEY: Final = f"{LOST_TOPIC}@offsets"
# Stands there while it is open whether a master will supply them: any message may have been read.
_UNKNOWN: Final = 2**63 - 1
ENCODED_BYTES_A_TURN: Final = 128 * 1024
EXCERPT_BYTES: Final = 512 * 1024


Position = tuple[str, str, int, int]  # a group, a topic, a queue id and the offset


class Excerpt(NamedTuple):
    """Some pages of the table, as a slave copies it."""

    body: bytes
    stamp: str
    has_changes_only: bool
    next_page: int | None


class Offsets:
    """The table alone. What a client may commit to it is for the current term to say."""

    def __init__(self, machine: Machine, config: BrokerConfig, lookup: Lookup) -> None:
        self._clock = machine.clock
        self._lookup = lookup
        self._pages = OffsetPages()
        self._by_topic: dict[str, dict[str, Pair]] = {}  # then by group
        self._by_group: dict[str, dict[str, Pair]] = {}  # then by topic
        self.own_change_count = 0  # of those that were not adopted from a master
        self._unnoted: dict[tuple[str, str, int], None] | None = None
        path = config.state_folder / "consumerOffset.json"
        self.file = StateFile(machine, path, self._encode_now, self.encode)
        saved = self.file.load(ConsumerOffsets)
        if saved is None:
            saved = ConsumerOffsets({_LOSS_KEY: {0: _UNKNOWN}})
            self.file.note_change()
        # Any group may have been reading what lies below this log offset.
        self.lost_at = saved.offset_table.pop(_LOSS_KEY, {}).get(0, 0)
        for key, offsets in saved.offset_table.items():
            topic, _, group = key.partition("@")
            self._pair(topic, group).offsets = _known(offsets)

    @property
    def are_unknown(self) -> bool:
        """Whether there was no file, and nothing has been adopted or given up since."""
        return self.lost_at == _UNKNOWN

    def give_up_unknown(self) -> None:
        """Nobody will supply the old offsets, so keep new ones from here on."""
        if self.are_unknown:
            self.lost_at = self._lookup.written_end
            self.file.note_change()

    def _pair(self, topic: str, group: str) -> Pair:
        """It is added if need be."""
        groups = self._by_topic.setdefault(topic, {})
        if (pair := groups.get(group)) is None:
            pair = groups[group] = self._pages.add(topic, group)
            self._by_group.setdefault(group, {})[topic] = pair
        return pair

    def _remove(self, pair: Pair) -> None:
        for index, outer, inner in (
            (self._by_topic, pair.topic, pair.group),
            (self._by_group, pair.group, pair.topic),
        ):
            del index[outer][inner]
            if not index[outer]:
                del index[outer]
        self._pages.remove(pair)
        self.file.note_change()

    def adopt(
        self,
        masters: dict[str, dict[int, int]],
        is_whole: bool,
        kept_queues: Callable[[str, str], Iterable[int]],
    ) -> Iterator[int]:
        """Take a master's offsets, but for the `kept_queues` of each group and topic.

        This goes a step at a time and yields the cost of each, so the caller may pause or give up.
        """
        for key, offsets in masters.items():
            if key != _LOSS_KEY:
                topic, _, group = key.partition("@")
                self._replace(self._pair(topic, group), _known(offsets), kept_queues(group, topic))
            yield 4 + len(offsets) // 8
        for pair in self.pairs() if is_whole else ():
            if pair.key not in masters:
                self._replace(pair, {}, kept_queues(pair.group, pair.topic))
                if not pair.offsets:
                    self._remove(pair)
            yield 1
        if self.lost_at != (lost_at := masters.get(_LOSS_KEY, {}).get(0, 0)):
            self.lost_at = lost_at
            self.file.note_change()

    def _replace(self, pair: Pair, offsets: dict[int, int], kept_queues: Iterable[int]) -> None:
        for queue_id in kept_queues:
            if queue_id in pair.offsets:
                offsets[queue_id] = pair.offsets[queue_id]
        if offsets != pair.offsets:
            pair.offsets = offsets
            self._pages.note_change(pair)
            self.file.note_change()

    async def encode(self) -> list[bytes]:
        """Apache's JSON of the table, in pieces. It takes work only for pages that have changed."""
        lost_at, pacer = self.lost_at, Pacer(self._clock, ENCODED_BYTES_A_TURN)
        pages = [await self._encoded(number, pacer) for number in range(len(self._pages))]
        return _as_table(pages, lost_at)

    def _encode_now(self) -> bytes:
        return b"".join(_as_table(map(self._pages.encoded, range(len(self._pages))), self.lost_at))

    async def _encoded(self, number: int, pacer: Pacer) -> bytes:
        is_ready, page = self._pages.is_encoded(number), self._pages.encoded(number)
        if not is_ready:
            await pacer.spend(len(page))
        return page

    async def excerpt(self, first_page: int, since: str) -> Excerpt:
        """Pages from `first_page` on: those changed after the stamp `since`, if that will do."""
        stamp, changed = self._pages.stamp, self._pages.changed_since(since)
        lost_at, pacer = self.lost_at, Pacer(self._clock, ENCODED_BYTES_A_TURN)
        pages: list[bytes] = []
        size, next_page = 0, None
        for number in range(len(self._pages)) if changed is None else changed:
            if size >= EXCERPT_BYTES:
                next_page = number
                break
            if number >= first_page:
                pages.append(await self._encoded(number, pacer))
                size += len(pages[-1])
        return Excerpt(b"".join(_as_table(pages, lost_at)), stamp, changed is not None, next_page)

    def of(self, group: str, topic: str) -> dict[int, int]:
        """The next offset to read, for each queue that has one."""
        pair = self._by_topic.get(topic, {}).get(group)
        return pair.offsets if pair else {}

    def pairs(self, first_slot: int = 0) -> Iterator[Pair]:
        """All, in no useful order. The table may change meanwhile."""
        return self._pages.pairs(first_slot)

    def groups(self) -> list[str]:
        return list(self._by_group)

    def groups_of(self, topic: str) -> list[str]:
        return list(self._by_topic.get(topic, ()))

    def topics_of(self, group: str) -> list[str]:
        return list(self._by_group.get(group, ()))

    def commit(self, group: str, key: QueueKey, offset: int) -> None:
        topic, queue_id = key
        pair = self._by_topic.get(topic, {}).get(group)
        if offset < 0 or (pair is not None and pair.offsets.get(queue_id) == offset):
            return
        if pair is None:
            check_topic_name(topic)
            check_group_name(group)
            if self._pages.pair_count >= MAX_TOPIC_GROUP_PAIRS:
                raise BadRequest(f"offsets are kept for {MAX_TOPIC_GROUP_PAIRS} subscriptions only")
            pair = self._pair(topic, group)
        pair.offsets[queue_id] = offset
        if self._unnoted is not None:
            self._unnoted[group, topic, queue_id] = None
        self.own_change_count += 1
        self._pages.note_change(pair)
        self.file.note_change()

    def track_commits(self, is_wanted: bool) -> None:
        self._unnoted = {} if is_wanted else None

    def count_unnoted(self) -> int:
        return len(self._unnoted or ())

    def some_unnoted(self, limit: int) -> list[Position]:
        """The longest waiting of those that have moved since `mark_noted`, and are still there."""
        unnoted, positions = self._unnoted or {}, []
        for group, topic, queue_id in list(islice(unnoted, limit)):
            if (offset := self.of(group, topic).get(queue_id)) is None:
                del unnoted[group, topic, queue_id]
            else:
                positions.append((group, topic, queue_id, offset))
        return positions

    def mark_noted(self, positions: list[Position]) -> None:
        for group, topic, queue_id, _ in positions:
            (self._unnoted or {}).pop((group, topic, queue_id), None)

    def topic_changed(self, topic: str, is_new: bool) -> None:
        """Consumers go on committing to a deleted topic, which must not count for its successor."""
        if is_new:
            self.forget_topic(topic)

    def forget_topic(self, topic: str) -> None:
        self._forget(self._by_topic.get(topic, {}))

    def forget_group(self, group: str) -> None:
        self._forget(self._by_group.get(group, {}))

    def _forget(self, pairs: dict[str, Pair]) -> None:
        self.own_change_count += len(pairs)
        for pair in list(pairs.values()):
            self._remove(pair)

    def pull_back(self) -> None:
        """Where the log has lost messages, an offset beyond the end would skip new ones."""
        for pair in self.pairs():
            topic, group = pair.topic, pair.group
            for queue_id, offset in pair.offsets.items():
                if offset > (end := self._lookup.written_end_of(topic, queue_id)):
                    _log.warn(
                        "Group {group} had read to {offset} of {topic} queue {queue_id}, "
                        "which now ends at {end}; it goes on from there",
                        group=quoted(group),
                        offset=offset,
                        topic=quoted(topic),
                        queue_id=queue_id,
                        end=end,
                    )
                    self.commit(group, (topic, queue_id), end)

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        """How many of these messages some group that reads their topic has not got to."""
        unread = 0
        for (topic, queue_id), stretch in stretches.items():
            read_to = [
                pair.offsets.get(queue_id, 0) for pair in self._by_topic.get(topic, {}).values()
            ]
            unread += len(range(max(min(read_to, default=0), stretch.start), stretch.stop))
        return unread


def _known(offsets: dict[int, int]) -> dict[int, int]:
    """Apache keeps the -1 that a client commits when it has no offset yet."""
    return {queue_id: offset for queue_id, offset in offsets.items() if offset >= 0}


def _as_table(pages: Iterable[bytes], lost_at: int) -> list[bytes]:
    loss = encode_entry(_LOSS_KEY, {0: lost_at}) if lost_at else b""
    separated = [piece for page in (*pages, loss) if page for piece in (b",", page)]
    return [fastjson.TABLE_START, *separated[1:], b"}}"]
