"""The rules that a new message must pass, whichever way it comes in."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Final

import msgspec

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, Account
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.consuming.retries import Retries
from txrocket.broker.publishing.quotas import Quotas
from txrocket.broker.scheduling.parking import PARKING_PROPERTIES, Parking, asks_to_wait
from txrocket.broker.tables.topics import USUAL_QUEUES, Topics
from txrocket.loops import loops
from txrocket.store.log.scan import MAX_RECORD_BYTES
from txrocket.wire import names
from txrocket.wire.bodies import TopicConfig
from txrocket.wire.codes import MessageFlag, Perm, ResponseCode, TopicFlag
from txrocket.wire.errors import BadRequest, IllegalMessage
from txrocket.wire.plain_sends import PlainRules
from txrocket.wire.properties import CLUSTER, WAIT
from txrocket.wire.records import MIN_BATCH_ENTRY_BYTES, Record, decode_batch

# No queue takes a record with this bit, so Apache acknowledges it and never delivers it.
_UNQUEUED: Final = MessageFlag.PREPARED


class SendOptions(msgspec.Struct, gc=False):
    """What a producer says beside its message."""

    producer_group: str = ""
    template_topic: str = names.TEMPLATE_TOPIC  # to create the topic from, if it is missing
    template_queues: int = USUAL_QUEUES
    max_retries: int | None = None  # for a message to a retry topic, if not its group's
    unit_mode: bool = False


class Admission:
    """Turns a message as its producer sent it into what is to be stored, or raises `Refusal`.

    It changes the record that it is given, and may create its topic, but stores nothing. Whatever
    it lets through reaches a consumer's queue, at once or when its wait is over.
    """

    def __init__(
        self,
        config: BrokerConfig,
        topics: Topics,
        parking: Parking,
        retries: Retries,
        quotas: Quotas,
    ) -> None:
        self._config = config
        self._topics = topics
        self._parking = parking
        self._retries = retries
        self._quotas = quotas
        self._trace_topics = trace_topics(config)
        self._reply_topics = reply_topics(config)

    def plain_rules(self, session: ClientSession) -> PlainRules:
        """Which sends `message` and `batch` would only stamp, as data for the inner loops."""
        queue_count, config = partial(self._plain_queues, session.account), self._config
        return PlainRules(
            queue_count, config.max_body_bytes, _UNQUEUED, PARKING_PROPERTIES, config.cluster
        )

    def _plain_queues(self, account: Account | None, name: str) -> int:
        topic = self._topics.by_name.get(name)
        if (
            topic is None
            or topic.order
            or topic.topic_filter_type == "MULTI_TAG"
            or name in self._topics.closed_to_senders
            or name.startswith(names.RETRY_PREFIX)
            or (account and not account.may(name, PUB))
            or self._quotas.apply_to(account, name)
        ):
            return 0
        return topic.write_queue_nums

    def message(self, session: ClientSession, record: Record, options: SendOptions) -> int:
        """Returns the queue that it is bound for, though it may first wait in another."""
        self._admit(session, record, options, self._trace_topics)
        queue_id = record.queue_id
        is_dead = record.topic.startswith(names.RETRY_PREFIX) and self._retries.divert_if_spent(
            record, options.max_retries
        )
        if not (is_dead or PARKING_PROPERTIES.isdisjoint(record.properties)):
            self._parking.divert(record, options.producer_group)
        _check_queued(record)
        return queue_id

    def batch(
        self, session: ClientSession, batch: Record, options: SendOptions
    ) -> Sequence[Record]:
        """The messages in the body of `batch`, each of which takes over its other fields."""
        shared_length = sum(len(name) + len(text) + 2 for name, text in batch.properties.items())
        self._admit(session, batch, options, self._trace_topics)
        _check_queued(batch)
        most_entries = len(batch.body) // MIN_BATCH_ENTRY_BYTES
        if (
            most_entries * shared_length > MAX_RECORD_BYTES
            and len(decode_batch(batch.body)) * shared_length > MAX_RECORD_BYTES
        ):
            raise IllegalMessage("the batch's own properties are too large to give to each message")
        records, may_wait = loops.unpack_batch(batch, PARKING_PROPERTIES)
        if not records:
            raise IllegalMessage("the batch holds no message")
        if may_wait and any(asks_to_wait(record.properties) for record in records):
            raise IllegalMessage("a batch cannot hold delayed, timed or transactional messages")
        return records

    def reply(self, session: ClientSession, record: Record, options: SendOptions) -> None:
        self._admit(session, record, options, self._reply_topics)
        _check_queued(record)
        if asks_to_wait(record.properties):
            raise IllegalMessage("a reply cannot be a delayed, timed or transactional message")

    def _admit(
        self, session: ClientSession, record: Record, options: SendOptions, open_topics: set[str]
    ) -> None:
        config = self._config
        if record.topic not in open_topics:
            session.require_topic(record.topic, PUB)
        if len(record.body) > config.max_body_bytes:
            raise IllegalMessage(
                f"the body has {len(record.body)} bytes; the limit is {config.max_body_bytes} "
                "(maxMessageSize in broker.conf)"
            )
        topic = self._topics.by_name.get(record.topic)
        if topic is None or record.topic in self._topics.closed_to_senders:
            topic = self._create_topic(record.topic, options)
        # Other sends are let in, so that producers with an old route survive a drain.
        if topic.order and not config.permission & Perm.WRITE:
            raise Refusal(
                ResponseCode.NO_PERMISSION,
                f"{config.name} may not be written to (brokerPermission)",
            )
        if not 0 <= record.queue_id < topic.write_queue_nums:
            record.queue_id = _unusual_queue(topic, record.queue_id)
        if topic.topic_filter_type == "MULTI_TAG":
            record.sys_flag |= MessageFlag.MULTI_TAGS
        record.properties.pop(WAIT, None)  # the broker's settings decide what an answer waits for
        record.properties[CLUSTER] = config.cluster

    def _create_topic(self, name: str, options: SendOptions) -> TopicConfig:
        names.check_topic_name(name)
        if name in names.INTERNAL_TOPICS:
            raise Refusal(ResponseCode.NO_PERMISSION, f"only the broker writes to {name}")
        if name.startswith(names.RETRY_PREFIX):
            return self._topics.ensure(name, 1, TopicFlag.UNIT_SUB if options.unit_mode else 0)
        sys_flag = TopicFlag.UNIT if options.unit_mode else 0
        return self._topics.create_from(
            options.template_topic, name, options.template_queues, sys_flag
        )


def trace_topics(config: BrokerConfig) -> set[str]:
    """Clients write to these and the next by themselves, so no account needs a right to them."""
    return {names.TRACE_TOPIC, config.trace_topic}


def reply_topics(config: BrokerConfig) -> set[str]:
    return {f"{config.cluster}_REPLY_TOPIC"}


def _check_queued(record: Record) -> None:
    if record.sys_flag & _UNQUEUED:
        raise IllegalMessage("a transaction's sysFlag needs TRAN_MSG=true and a single message")


def _unusual_queue(topic: TopicConfig, queue_id: int) -> int:
    if queue_id < 0 < topic.write_queue_nums:
        return random.randrange(topic.write_queue_nums)
    if 0 <= queue_id < topic.read_queue_nums:  # a route from before the topic was shrunk
        return queue_id
    raise BadRequest(
        f"topic {topic.topic_name} has {topic.write_queue_nums} write queues here, "
        f"so no queue {queue_id}"
    )
