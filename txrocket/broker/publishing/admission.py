"""Checks a send and turns it into the records to store."""

import random
from collections.abc import Callable, Sequence

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.broker.consuming.retries import Retries
from txrocket.broker.scheduling.parking import PARKING_PROPERTIES, Parking, asks_to_wait
from txrocket.broker.tables.topics import Topics
from txrocket.loops import loops
from txrocket.remoting.connection import Connection
from txrocket.wire import names
from txrocket.wire.bodies import TopicConfig
from txrocket.wire.codes import MessageFlag, Perm, ResponseCode, TopicFlag
from txrocket.wire.errors import BadRequest, IllegalMessage
from txrocket.wire.frames import MAX_FRAME_BYTES, Command
from txrocket.wire.properties import CLUSTER, WAIT, parse_properties
from txrocket.wire.records import MIN_BATCH_ENTRY_BYTES, Record, decode_batch
from txrocket.wire.requests import Send

StoreHost = Callable[[Connection], bytes]


class _PlainQueues(dict[str, int]):
    """By topic, the number of queues in which a send only has to be stored."""

    def __init__(self, topics: Topics) -> None:
        self._topics = topics

    def __missing__(self, name: str) -> int:
        topic, count = self._topics.by_name.get(name), 0
        if topic and not (
            topic.order
            or topic.topic_filter_type == "MULTI_TAG"
            or name in self._topics.closed_to_senders
            or name.startswith(names.RETRY_PREFIX)
        ):
            count = topic.write_queue_nums
        self[name] = count
        return count


class Admission:
    def __init__(
        self, config: BrokerConfig, topics: Topics, parking: Parking, retries: Retries
    ) -> None:
        self._parking = parking
        self._retries = retries
        self._config = config
        self._topics = topics
        self._plain_queues = _PlainQueues(topics)

    def plain_records(
        self,
        commands: list[Command],
        sends: list[Send],
        start: int,
        born_host: bytes,
        store_host: bytes,
    ) -> Sequence[Record]:
        """What `record` and `route` would give for the sends from `start` on, for as long as
        they have nothing to refuse or to decide.
        """
        config, queue_counts = self._config, self._plain_queues
        queue_counts.clear()
        return loops.make_records(
            commands,
            sends,
            start,
            queue_counts,
            config.max_body_bytes,
            PARKING_PROPERTIES,
            config.cluster,
            born_host,
            store_host,
        )

    def record(self, send: Send, body: bytes, born_host: bytes, store_host: bytes) -> Record:
        """A send as one record, bound for the queue that its producer chose."""
        config = self._config
        if len(body) > config.max_body_bytes:
            raise IllegalMessage(
                f"the body has {len(body)} bytes; the limit is {config.max_body_bytes} "
                "(maxMessageSize in broker.conf)"
            )
        topic = self._topics.by_name.get(send.topic)
        if topic is None or send.topic in self._topics.closed_to_senders:
            topic = self._create_topic(send)
        # Other sends are let in, so that producers with an old route survive a drain.
        if topic.order and not config.permission & Perm.WRITE:
            raise Refusal(
                ResponseCode.NO_PERMISSION,
                f"{config.name} may not be written to (brokerPermission)",
            )
        queue_id = send.queue_id
        if not 0 <= queue_id < topic.write_queue_nums:
            queue_id = _unusual_queue(topic, queue_id)
        sys_flag = send.sys_flag
        if topic.topic_filter_type == "MULTI_TAG":
            sys_flag |= MessageFlag.MULTI_TAGS
        properties = parse_properties(send.properties)
        properties.pop(WAIT, None)  # the broker's settings decide what a reply waits for
        properties[CLUSTER] = config.cluster
        return Record(
            topic.topic_name,
            queue_id,
            body,
            properties,
            send.flag,
            sys_flag,
            send.born_timestamp,
            born_host,
            store_host,
            send.reconsume_times,
        )

    def route(self, record: Record, send: Send, version: int) -> Sequence[Record]:
        """The records to store for a send: those of its batch, or itself where it has to wait."""
        if send.batch:
            records = _unpack_batch(record, len(send.properties))
        else:
            records = [record]
            is_dead = record.topic.startswith(names.RETRY_PREFIX) and self._retries.divert_if_spent(
                record, send.max_reconsume_times, version
            )
            if not (is_dead or PARKING_PROPERTIES.isdisjoint(record.properties)):
                self._parking.divert(record, send.producer_group)
        if record.sys_flag & MessageFlag.PREPARED:  # Apache acknowledges it and never delivers it
            raise IllegalMessage("a transaction's sysFlag needs TRAN_MSG=true and a single message")
        return records

    def _create_topic(self, send: Send) -> TopicConfig:
        names.check_topic_name(send.topic)
        if send.topic in names.INTERNAL_TOPICS:
            raise Refusal(ResponseCode.NO_PERMISSION, f"only the broker writes to {send.topic}")
        if send.topic.startswith(names.RETRY_PREFIX):
            return self._topics.ensure(send.topic, 1, TopicFlag.UNIT_SUB if send.unit_mode else 0)
        return self._topics.create_from(
            send.default_topic,
            send.topic,
            send.default_topic_queue_nums,
            TopicFlag.UNIT if send.unit_mode else 0,
        )


def _unusual_queue(topic: TopicConfig, queue_id: int) -> int:
    if queue_id < 0 < topic.write_queue_nums:
        return random.randrange(topic.write_queue_nums)
    if 0 <= queue_id < topic.read_queue_nums:  # a route from before the topic was shrunk
        return queue_id
    raise BadRequest(
        f"topic {topic.topic_name} has {topic.write_queue_nums} write queues here, "
        f"so no queue {queue_id}"
    )


def _unpack_batch(batch: Record, shared_length: int) -> Sequence[Record]:
    most_entries = len(batch.body) // MIN_BATCH_ENTRY_BYTES
    if (
        most_entries * shared_length > MAX_FRAME_BYTES
        and len(decode_batch(batch.body)) * shared_length > MAX_FRAME_BYTES
    ):
        raise IllegalMessage("the batch's own properties are too large to give to each message")
    records, may_wait = loops.unpack_batch(batch, PARKING_PROPERTIES)
    if not records:
        raise IllegalMessage("the batch holds no message")
    if may_wait and any(asks_to_wait(record.properties) for record in records):
        raise IllegalMessage("a batch cannot hold delayed, timed or transactional messages")
    return records
