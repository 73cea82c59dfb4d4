"""The calls of a producer: sends, the end of a transaction, and recalls."""

import itertools
from typing import Final

from twisted.internet.defer import Deferred

from txrocket._errors import Refusal
from txrocket._values import SendStatus
from txrocket.access.accounts import PUB
from txrocket.broker.commits import insist_on_status
from txrocket.broker.core import Core
from txrocket.broker.frontends.grpc import tokens
from txrocket.broker.frontends.grpc.call import OK, Call, topic_name
from txrocket.broker.frontends.grpc.clients import Clients
from txrocket.broker.frontends.grpc.incoming import read_message
from txrocket.broker.publishing.admission import SendOptions
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.timing import now_ms
from txrocket.store.batch import RecordBatch
from txrocket.wire import properties as p
from txrocket.wire.bodies import TopicConfig
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.grpc_codes import Code, MessageType, TransactionResolution, TransactionSource
from txrocket.wire.grpc_schema import Proto, messages
from txrocket.wire.hashing import java_hash, jump_hash
from txrocket.wire.names import HALF_TOPIC, TIMER_TOPIC
from txrocket.wire.recall import read_recall_handle, recall_handle
from txrocket.wire.records import Record

MAX_MESSAGES_A_SEND: Final = 1024


class Producing:
    def __init__(self, core: Core, term: CurrentTerm, clients: Clients, store_host: bytes) -> None:
        self._config = core.config
        self._clock = core.machine.clock
        self._topics = core.topics
        self._statistics = core.statistics
        self._term = term
        self._clients = clients
        self._store_host = store_host
        self._turns = itertools.count()

    async def send(self, call: Call) -> list[Proto]:
        """The messages of one call are stored together, or none is."""
        began_s = self._clock.seconds()
        try:
            records = await self._store(call)
        except Refusal:
            self._statistics.note_failed_sends(1)
            raise
        self._statistics.note_sends(1, began_s)
        reply = messages.SendMessageResponse(status=OK)
        for record in records:
            self._fill_receipt(reply.entries.add(status=OK), record)
        return [reply]

    async def _store(self, call: Call) -> list[Record]:
        await self._wait_for_quota(call)
        if (writer := self._term().writes().log.writer).is_congested:
            await writer.room()
        if not call.is_wanted:
            raise Refusal(Code.REQUEST_TIMEOUT, "the call was over before its turn came")
        writes, topic = self._term().writes(), self._topic_of(call)
        records, options = self._read(call, topic), SendOptions(topic.topic_name)
        for record in records:
            writes.admission.message(call.session, record, options)
        stored: Deferred[SendStatus] = Deferred()
        writes.publisher.publish(RecordBatch(records, is_new=True), stored.callback)
        insist_on_status(await stored, "the message is stored")
        if records[0].topic == HALF_TOPIC:
            await self._offer_checks(call, topic.topic_name)
        return records

    async def _wait_for_quota(self, call: Call) -> None:
        quotas, account = self._term().writes().quotas, call.session.account
        sent = call.request.messages
        if sent and quotas.apply_to(account, topic := sent[0].topic.name):
            size = sum(len(message.body) for message in sent)
            if turn := quotas.turn(account, topic, len(sent), size):
                await turn

    def _topic_of(self, call: Call) -> TopicConfig:
        sent = call.request.messages
        if not 0 < len(sent) <= MAX_MESSAGES_A_SEND:
            remark = f"a send has 1 to {MAX_MESSAGES_A_SEND} messages, not {len(sent)}"
            raise Refusal(Code.MESSAGE_CORRUPTED, remark)
        name = topic_name(sent[0].topic)
        if len(sent) > 1 and any(message.topic.name != name for message in sent):
            raise Refusal(Code.MESSAGE_CORRUPTED, "the messages of a send must share their topic")
        call.session.require_topic(name, PUB)
        if self._topics.is_system(name):
            raise Refusal(Code.ILLEGAL_TOPIC, f"{name} is a system topic")
        topic = self._topics.require(name)
        if not topic.write_queue_nums:
            raise Refusal(Code.FORBIDDEN, f"topic {name} has no write queues here")
        return topic

    def _read(self, call: Call, topic: TopicConfig) -> list[Record]:
        hosts, now = (call.born_host, self._store_host), now_ms(self._clock)
        name, count, records = topic.topic_name, topic.write_queue_nums, []
        turn, body_bytes_left = next(self._turns), self._config.max_body_bytes
        for message in call.request.messages:
            record, kind = read_message(message, name, hosts, body_bytes_left, now)
            body_bytes_left -= len(record.body)
            if topic.message_type not in (None, kind.name):
                remark = f"topic {name} takes {topic.message_type} messages, not {kind.name} ones"
                raise Refusal(Code.MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, remark)
            # The queue that the SDK names is ignored, so that all SDKs agree on a group's queue.
            group = record.properties.get(p.MESSAGE_GROUP) if kind is MessageType.FIFO else None
            record.queue_id = jump_hash(java_hash(group), count) if group else turn % count
            records.append(record)
        return records

    def _fill_receipt(self, entry: Proto, record: Record) -> None:
        properties = record.properties
        entry.message_id, entry.offset = properties[p.UNIQ_KEY], record.queue_offset
        if record.topic == HALF_TOPIC:
            entry.transaction_id = tokens.transaction_id(record)
        elif record.topic == TIMER_TOPIC:
            topic, due_ms = properties[p.REAL_TOPIC], properties[p.TIMER_OUT_MS]
            entry.recall_handle = recall_handle(topic, self._config.name, due_ms, entry.message_id)

    async def _offer_checks(self, call: Call, topic: str) -> None:
        """A producer need not have named the topic in its settings."""
        if (client := self._clients.find(call)) and topic not in client.sends_to:
            client.sends_to.add(topic)
            await self._clients.enrol(client)

    async def end_transaction(self, call: Call) -> list[Proto]:
        request = call.request
        topic = topic_name(request.topic)
        call.session.require_topic(topic, PUB)
        half = tokens.read_transaction_id(topic, request.message_id, request.transaction_id)
        if not request.resolution and request.source == TransactionSource.SOURCE_SERVER_CHECK:
            return [_ended("the transaction stays open")]  # Python's checker does not know
        if request.resolution not in list(TransactionResolution):
            raise BadRequest("a transaction ends with COMMIT or ROLLBACK")
        commits = request.resolution == TransactionResolution.COMMIT
        try:
            ending = await self._term().writes().transactions.end(call.session, half, commits)
        except BadRequest:
            remark = (
                f"{self._config.name} has no transaction {quoted(request.transaction_id)} with the "
                f"message {quoted(request.message_id)} of topic {topic}"
            )
            raise Refusal(Code.INVALID_TRANSACTION_ID, remark) from None
        if ending.earlier and ending.earlier.contradicts(commits):
            remark = f"the transaction had been {ending.earlier.value} already, and that stands"
            raise Refusal(Code.INVALID_TRANSACTION_ID, remark)
        return [_ended(ending.remark or "OK")]

    async def recall(self, call: Call) -> list[Proto]:
        topic = topic_name(call.request.topic)
        its_topic, _, message_id = read_recall_handle(call.request.recall_handle)
        if its_topic != topic:
            raise BadRequest(f"the recall handle is for topic {quoted(its_topic)}")
        await self._term().writes().timer_admin.cancel(call.session, topic, message_id)
        return [messages.RecallMessageResponse(status=OK, message_id=message_id)]


def _ended(remark: str) -> Proto:
    return messages.EndTransactionResponse(status=OK | {"message": remark})
