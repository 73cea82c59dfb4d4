"""The topics that a broker has, and `topics.json`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from msgspec.structs import replace
from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.runtime.chores import Chore, Chores
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import now_ms
from txrocket.store.derived.queues import QueueKey
from txrocket.wire import fastjson, names
from txrocket.wire.bodies import DataVersion, TopicConfig, TopicTable
from txrocket.wire.codes import Perm, ResponseCode
from txrocket.wire.errors import BadRequest, quoted

_log = Logger()

# A registration must fit in one frame, even with the longest names.
MAX_TOPICS: Final = 40_000
# As many as a stock producer's first send creates.
USUAL_QUEUES: Final = 4
# Logging is most of what a new topic costs, and one read of sends can create a thousand.
_LOG_LINES_A_TURN: Final = 100


class Topics:
    """The table, which is in force as soon as it changes; `file` follows in the background.

    A topic that was created on first use is among the `unrecorded` until it has a note in the log.
    """

    def __init__(
        self,
        machine: Machine,
        config: BrokerConfig,
        ignores_case: bool,
        unsaved_deletions: Callable[[], list[str]],
    ) -> None:
        self._clock = machine.clock
        self._config = config
        self._ignores_case = ignores_case
        self.file = StateFile(machine, config.state_folder / "topics.json", self.encode)
        saved = self.file.load(TopicTable)
        built_in = {topic.topic_name: topic for topic in _built_in_topics(config)}
        self.system_names = names.SYSTEM_TOPICS | built_in.keys()
        # Built-in topics come from the conf alone, so that changing it has an effect.
        self.by_name = (saved.topics if saved else {}) | built_in
        if not config.auto_create_topics:
            self.by_name.pop(names.TEMPLATE_TOPIC, None)
        self.version = DataVersion(saved.data_version.counter if saved else 0, now_ms(self._clock))
        # Cluster and broker names are topics too, though not always legal ones.
        self.closed_to_senders = names.INTERNAL_TOPICS | {
            name for name in self.by_name if not names.is_topic_name(name)
        }
        self._index_all()
        self._unrecorded: dict[str, None] = {}
        self._hidden: dict[str, TopicConfig | None] = {}
        self._held_names: set[str] = set()  # of deleted topics
        self._unsaved_deletions = unsaved_deletions
        self._log_lines = Chores(machine.clock, _LOG_LINES_A_TURN)
        self._observers: list[Callable[[str, bool], None]] = []
        if saved is None or saved.topics != self.by_name:
            self.file.note_change()

    def _index_all(self) -> None:
        self._ordered = {name for name, topic in self.by_name.items() if topic.order}
        self._spellings = {n.lower(): n for n in self.by_name} if self._ignores_case else {}

    def _set(self, name: str, topic: TopicConfig) -> None:
        self.by_name[name] = topic
        if topic.order:
            self._ordered.add(name)
        else:
            self._ordered.discard(name)
        if self._ignores_case:
            self._spellings[name.lower()] = name

    def follow_config(self) -> None:
        """After the settings have changed. The new version makes name servers read all again."""
        self.by_name.pop(names.TEMPLATE_TOPIC, None)
        self.by_name |= {topic.topic_name: topic for topic in _built_in_topics(self._config)}
        self._index_all()
        self.note_change()

    def on_change(self, observer: Callable[[str, bool], None]) -> None:
        """`observer` gets the name of each topic created or changed, and whether it is new."""
        self._observers.append(observer)

    def encode(self) -> bytes:
        hidden = {name: topic for name, topic in self._hidden.items() if topic}
        return fastjson.encode(TopicTable(self.by_name | hidden, self.version))

    def is_system(self, name: str) -> bool:
        return name in self.system_names or name.startswith(names.SYSTEM_TOPIC_PREFIX)

    def require(self, name: str) -> TopicConfig:
        if topic := self.by_name.get(name):
            return topic
        raise Refusal(
            ResponseCode.TOPIC_NOT_EXIST,
            f"no topic {quoted(name)} on {self._config.name}; create it with mqadmin updateTopic",
        )

    def put(self, topic: TopicConfig) -> TopicConfig:
        """Create or change a topic that `check_room_for` has let through."""
        name = topic.topic_name
        is_new = name not in self.by_name
        if is_new:
            self._log_lines.add(_log_creation(topic))
        self._set(name, topic)
        self.note_change()
        for observer in self._observers:
            observer(name, is_new)
        return topic

    def check_room_for(self, name: str) -> None:
        if name in self.by_name:
            return
        names.check_topic_name(name)
        if self.is_being_deleted(name):
            raise BadRequest(f"topic {name} is being deleted; try again in a moment")
        if len(self.by_name) >= MAX_TOPICS:
            raise BadRequest(f"cannot create topic {name}: a broker has at most {MAX_TOPICS}")
        if self._ignores_case:
            deleted = (*self._hidden, *self._held_names, *self._unsaved_deletions())
            alike = self._spellings.get(name.lower(), name)
            for other in (alike, *deleted, *self.system_names):
                if other != name and other.lower() == name.lower():
                    raise BadRequest(
                        f"topic {name} differs from {other} only in letter case, "
                        "and the store's file system cannot keep such folders apart"
                    )

    def ensure(
        self, name: str, queues: int, sys_flag: int = 0, perm: int = Perm.READ_WRITE
    ) -> TopicConfig:
        """The topic of that name, created if need be."""
        if topic := self.by_name.get(name):
            return topic
        self.check_room_for(name)
        return self._create(TopicConfig(name, queues, queues, perm, topic_sys_flag=sys_flag))

    def create_from(self, template_name: str, name: str, queues: int, sys_flag: int) -> TopicConfig:
        """Auto-creation: a producer that found no route sends here, naming a template topic."""
        template = self.by_name.get(template_name)
        if not (template and template.perm & Perm.INHERIT):
            return self.require(name)
        self.check_room_for(name)
        queues = max(min(queues, template.write_queue_nums), 1)
        perm = template.perm & ~Perm.INHERIT
        return self._create(
            TopicConfig(name, queues, queues, perm, template.topic_filter_type, sys_flag)
        )

    def _create(self, topic: TopicConfig) -> TopicConfig:
        self.put(topic)
        self._unrecorded[topic.topic_name] = None
        return topic

    def unrecorded(self) -> Sequence[TopicConfig]:
        """The topics created on first use that have no note in the log yet."""
        if not self._unrecorded:
            return ()
        return [self.by_name[name] for name in self._unrecorded if name in self.by_name]

    def mark_recorded(self, topics: Iterable[TopicConfig]) -> None:
        for topic in topics:
            del self._unrecorded[topic.topic_name]

    def is_being_deleted(self, name: str) -> bool:
        return name in self._hidden or name in self._held_names or name in self._unsaved_deletions()

    @contextmanager
    def hidden(self, name: str) -> Iterator[None]:
        """Gone for clients, but not from the file. It is back unless the block deletes it."""
        self._hidden[name] = self.by_name.pop(name, None)
        try:
            yield
        finally:
            if topic := self._hidden.pop(name, None):
                self._set(name, topic)

    def delete(self, name: str) -> None:
        """No topic of that name is created until `free_name`."""
        self.by_name.pop(name, None)
        self._hidden.pop(name, None)
        self._unrecorded.pop(name, None)
        self._ordered.discard(name)
        self._spellings.pop(name.lower(), None)
        self._held_names.add(name)
        self.note_change()

    def free_name(self, name: str) -> None:
        self._held_names.discard(name)

    def mark_ordered(self, ordered_names: Iterable[str]) -> None:
        """The name servers' list of ordered topics is the one that counts."""
        for name in self._ordered.symmetric_difference(ordered_names):
            if topic := self.by_name.get(name):
                self._set(name, replace(topic, order=not topic.order))
                self.note_change()

    def restore(self, stored_queues: Iterable[QueueKey]) -> None:
        """Bring back the topics that have messages but are not in the file."""
        queue_counts: dict[str, int] = {}
        for name, queue_id in stored_queues:
            if name not in self.by_name and name not in self.system_names:
                queue_counts[name] = max(
                    queue_counts.get(name, 0), queues_to_restore(name, queue_id)
                )
        for name, count in queue_counts.items():
            self._set(name, TopicConfig(name, count, count))
            self._unrecorded[name] = None  # a dead letter, say, may have outrun its topic's note
            self.file.note_change()
            _log.warn(
                "Topic {name} has messages but is not in {path}; restored with {count} queues",
                name=name,
                path=self.file.path,
                count=count,
            )

    def adopt(self, masters: TopicTable, stored_queues: Iterable[QueueKey]) -> None:
        """Take a master's table, and keep what it lacks of the topics that have messages here."""
        before, self.by_name = self.by_name, masters.topics
        self._unrecorded.clear()
        for name, _ in stored_queues:
            if name in before:
                self.by_name.setdefault(name, before[name])
        if self.by_name != before:
            self._index_all()
            self.note_change()

    def cover(self, key: QueueKey) -> bool:
        """Make a slave's topic readable at this queue. False if it was already."""
        name, queue_id = key
        topic = self.by_name.get(name)
        if name in self.system_names or (topic and queue_id < topic.read_queue_nums):
            return False
        count = queues_to_restore(name, queue_id)
        topic = topic or TopicConfig(name, count, count)
        self._set(name, replace(topic, read_queue_nums=max(topic.read_queue_nums, queue_id + 1)))
        self.note_change()
        return True

    def note_change(self) -> None:
        self.version = DataVersion(self.version.counter + 1, now_ms(self._clock))
        self.file.note_change()
        self.file.save_soon(len(self.by_name))


def _log_creation(topic: TopicConfig) -> Chore:
    name, count = topic.topic_name, topic.write_queue_nums
    _log.info("Created topic {name} with {count} queues", name=name, count=count)
    yield 1


def queues_to_restore(name: str, highest_queue_id: int) -> int:
    """For a topic whose settings are lost: the usual number, or as many as it is known to have."""
    is_of_a_group = name.startswith((names.RETRY_PREFIX, names.DEAD_LETTER_PREFIX))
    return max(highest_queue_id + 1, 1 if is_of_a_group else USUAL_QUEUES)


def _built_in_topics(config: BrokerConfig) -> list[TopicConfig]:
    def topic(name: str, queues: int, perm: int = Perm.READ_WRITE) -> TopicConfig:
        return TopicConfig(name, queues, queues, perm)

    topics = [
        topic(names.SELF_TEST_TOPIC, 1),
        topic(names.BENCHMARK_TOPIC, 1024),
        topic(names.OFFSET_MOVED_TOPIC, 1),
        topic(names.SCHEDULE_TOPIC, max(len(config.delay_levels_ms), 18)),
        topic(config.cluster, 16, Perm.ALL if config.cluster_topic_enabled else Perm.INHERIT),
        topic(config.name, 1, Perm.ALL if config.broker_topic_enabled else Perm.INHERIT),
        topic(f"{config.cluster}_REPLY_TOPIC", 1),
    ]
    if config.auto_create_topics:
        topics.append(topic(names.TEMPLATE_TOPIC, config.template_queues, Perm.ALL))
    if config.trace_topic_enabled:
        topics.append(topic(config.trace_topic, 1))
    return topics
