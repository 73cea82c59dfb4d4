"""What clients have been told, and so what the broker owes them. It knows nothing of the store."""

import itertools
from collections import Counter
from dataclasses import dataclass

from txrocket.wire.records import Record

QUEUES = 2
TOPICS = ("Orders", "Scratch")  # the second gets deleted now and then
RETRY_TOPIC = "%RETRY%billing"


class Broken(AssertionError):
    """The broker broke a promise."""


@dataclass(eq=False)
class Message:
    body: bytes
    topic: str
    queue: int
    waits: bool = False  # for a time or a decision
    due_ms: int = 0
    may_arrive: bool = True  # false for a half until a commit has been asked for
    is_doomed: bool = False  # its cancellation, or its topic's deletion, has been asked for
    # What has been promised:
    must_arrive: bool = False
    must_not_arrive: bool = False
    place: tuple[int, int] | None = None  # queue offset and log offset
    must_be_retried: bool = False

    @property
    def key(self):
        return self.body.partition(b" ")[0].decode()


class Model:
    def __init__(self, sync_flush):
        self._sync_flush = sync_flush
        self.messages = {}
        self.consumed = set()
        self.expired = Counter()  # by topic and body: copies in log files that were deleted
        self.may_repeat = False  # once a write has been torn, a copy may be made twice
        self.may_have_gaps = False  # once a hole in the unsynced log may have passed for damage
        self._unsynced_promises = {}
        self._numbers = itertools.count()

    def new(self, topic, queue, size, **facts):
        body = b"m%d " % len(self.messages) + bytes([65 + len(self.messages) % 26]) * size
        self.messages[body] = Message(body, topic, queue, **facts)
        return self.messages[body]

    def promise(self, message, **facts):
        if message.is_doomed and not facts.get("must_not_arrive"):
            return
        place = facts.get("place")
        if place and message.place not in (None, place):
            raise Broken(f"{message.key} moved from {message.place} to {place}")
        if not self._sync_flush:
            before = {name: getattr(message, name) for name in facts}
            self._unsynced_promises[next(self._numbers)] = message, before
        vars(message).update(facts)

    def sync_point(self):
        """Call the result when a sync asked for now is done."""
        covered = list(self._unsynced_promises)

        def synced():
            for number in covered:
                self._unsynced_promises.pop(number, None)

        return synced

    def lose_unsynced(self):
        """ASYNC_FLUSH promises nothing about a power cut."""
        for message, before in reversed(self._unsynced_promises.values()):
            if not message.is_doomed:
                vars(message).update(before)
        self._unsynced_promises = {}

    def withdraw(self, message):
        """Its end has been asked for, which may or may not take effect."""
        message.is_doomed, message.must_arrive, message.place = True, False, None

    def doom(self, topic):
        doomed = [m for m in self.messages.values() if m.topic == topic]
        for message in doomed:
            self.withdraw(message)
        return doomed

    def observe(self, record: Record):
        """A consumer got this."""
        message = self.messages.get(record.body)
        if message is None:
            raise Broken(f"nobody sent {record.body[:40]!r}")
        if record.topic == RETRY_TOPIC:
            return
        if (record.topic, record.queue_id) != (message.topic, message.queue):
            raise Broken(f"{message.key} is in {record.topic} queue {record.queue_id}")
        if record.properties.get("KEYS") != message.key:
            raise Broken(f"{message.key} has the properties {record.properties}")
        if record.store_timestamp_ms < message.due_ms:
            raise Broken(f"{message.key} came early")
        if message.must_not_arrive or not message.may_arrive:
            raise Broken(f"{message.key} was rolled back, cancelled or deleted, yet came")
        self.promise(message, must_arrive=True)
        if not message.waits:
            self.promise(message, place=(record.queue_offset, record.log_offset))

    def check_queue(self, records, start, end, committed):
        found = [record.queue_offset for record in records]
        if found != [at for at in range(start, end) if at in found or not self.may_have_gaps]:
            raise Broken(f"offsets {start} to {end} hold {found}")
        for record in records:
            self.observe(record)
            # A power cut can bring back a deleted file, which a consumer was rightly moved past.
            may_be_passed = record.body in self.consumed or self.expired[record.topic, record.body]
            if record.queue_offset < committed and not may_be_passed:
                raise Broken(f"the offset {committed} skips {record.body[:9]!r}")
        if committed > end:
            raise Broken(f"the offset {committed} is beyond the queue's end, {end}")

    def check_nothing_lost(self, records, is_drained):
        """Until `is_drained`, those that wait may still be on their way."""
        present = Counter((record.topic, record.body) for record in records)
        for message in self.messages.values():
            copies = present[message.topic, message.body]
            if copies > 1 and not (message.waits and self.may_repeat):
                raise Broken(f"{message.key} is there {copies} times")
            owed = [message.topic] * (message.must_arrive and (is_drained or not message.waits))
            owed += [RETRY_TOPIC] * (message.must_be_retried and is_drained)
            for topic in owed:
                if not present[topic, message.body] + self.expired[topic, message.body]:
                    raise Broken(f"{message.key} is lost from {topic}")
