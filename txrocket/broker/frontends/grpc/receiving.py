"""ReceiveMessage, which is a pop."""

import copy
from contextlib import suppress
from functools import partial
from typing import Final

from twisted.logger import Logger

from txrocket._errors import Refusal, UndecodableBody
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.core import Core
from txrocket.broker.frontends.grpc import tokens
from txrocket.broker.frontends.grpc.call import OK, Call, group_name, topic_name
from txrocket.broker.frontends.grpc.clients import Clients, SdkClient, subscription_of
from txrocket.broker.frontends.grpc.outgoing import fill_message, plain_body
from txrocket.broker.frontends.grpc.renewals import HIDDEN_MS
from txrocket.broker.popping.acks import Acks, Handle
from txrocket.broker.popping.gate import MAX_INVISIBLE_MS
from txrocket.broker.popping.pops import Pop, Popped
from txrocket.broker.term import CurrentTerm
from txrocket.filter.tags import parse_tags
from txrocket.loops import loops
from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.runtime.timing import now_ms
from txrocket.wire.bodies import Subscription
from txrocket.wire.codes import ALL_QUEUES, MAX_POP_COUNT
from txrocket.wire.errors import BadRequest
from txrocket.wire.grpc_codes import Code
from txrocket.wire.grpc_schema import Proto, messages, ms_of, set_ms
from txrocket.wire.names import DEAD_LETTER_PREFIX
from txrocket.wire.properties import TAGS
from txrocket.wire.records import Record

_log = Logger()

USUAL_POLL_MS: Final = 20_000
MAX_POLL_MS: Final = 60_000
# A broker that relays a poll cannot cancel it, nor say when the consumer has gone.
_RELAYED_HIDDEN_MS: Final = 60_000
_RELAYED_POLL_MS: Final = 1000
# A poll ends this long before its deadline, as a reply that comes too late hides its messages.
_DEADLINE_MARGIN_MS: Final = 500
# Once a reply's bodies have inflated to this, the rest of its messages go back.
_FULL_REPLY_BYTES: Final = 4 * 1024 * 1024


class Receiving:
    def __init__(self, core: Core, term: CurrentTerm, clients: Clients) -> None:
        self._clock = core.machine.clock
        self._groups = core.groups
        self._holds = core.holds
        self._term = term
        self._clients = clients
        self.warnings = RepeatedWarnings(self._clock, _log)

    async def receive(self, call: Call) -> list[Proto]:
        request = call.request
        group, topic = group_name(request.group), topic_name(request.message_queue.topic)
        call.session.require_reader(group, topic)
        wanted = subscription_of(topic, request.filter_expression)
        pop = self._pop_of(call, group, wanted)
        client = await self._note_reader(call, group, wanted)
        # A channel of the call's own, so that cancelling it ends its wait and no other.
        channel = copy.copy(call.session.channel)
        if stream := call.stream:
            stream.on_abort = partial(self._holds.disconnected, channel)
        popping, session = (
            self._term().writes().popping,
            ClientSession(channel, call.session.account),
        )
        popped = await popping.pops.pop(session, pop) if call.is_wanted else Popped(0)
        replies, handles = await self._deliver(call, popping.acks, pop, popped)
        if not replies:
            raise Refusal(Code.MESSAGE_NOT_FOUND, "no new message")
        if client and request.auto_renew:
            client.renewals.add(handles)
        set_ms((last := messages.ReceiveMessageResponse()).delivery_timestamp, now_ms(self._clock))
        return [messages.ReceiveMessageResponse(status=OK), *replies, last]

    def _pop_of(self, call: Call, group: str, wanted: Subscription) -> Pop:
        request = call.request
        if request.batch_size < 1:
            raise BadRequest(f"the batch size is {request.batch_size}; ask for at least 1")
        invisible_ms = ms_of(request.invisible_duration)
        if request.auto_renew:
            invisible_ms = HIDDEN_MS if call.stream else _RELAYED_HIDDEN_MS
        settings = self._groups.by_name.get(group)
        is_fifo = settings is not None and settings.consume_message_orderly
        # A simple consumer names each queue in turn, and would wait at every empty one.
        has_own_queue = is_fifo and request.auto_renew
        return Pop(
            group,
            wanted.topic,
            max(request.message_queue.id, ALL_QUEUES) if has_own_queue else ALL_QUEUES,
            min(request.batch_size, MAX_POP_COUNT),
            checked_invisible_ms(invisible_ms, least_ms=1),
            self._poll_ms(call),
            expression_type=wanted.expression_type,
            expression=wanted.sub_string,
            is_orderly=is_fifo,
            attempt_id=request.attempt_id or None,
        )

    def _poll_ms(self, call: Call) -> int:
        request = call.request
        has_time = request.HasField("long_polling_timeout")
        asked_ms = ms_of(request.long_polling_timeout) if has_time else USUAL_POLL_MS
        left_ms = (call.deadline_s - self._clock.seconds()) * 1000 - _DEADLINE_MARGIN_MS
        most_ms = MAX_POLL_MS if call.stream else _RELAYED_POLL_MS
        # Rounded, as polls of one length share an alarm.
        return min(asked_ms, int(min(most_ms, left_ms)) // 100 * 100)

    async def _note_reader(self, call: Call, group: str, wanted: Subscription) -> SdkClient | None:
        if not (call.stream and call.is_wanted):
            return None
        client = self._clients.greet(call, call.stream.connection)
        if (client.group, client.subscriptions.get(wanted.topic)) != (group, wanted):
            client.group, client.subscriptions[wanted.topic] = group, wanted
            client.is_push = call.request.auto_renew
            await self._clients.enrol(client)
        return client

    async def _deliver(
        self, call: Call, acks: Acks, pop: Pop, popped: Popped
    ) -> tuple[list[Proto], list[Handle]]:
        """A reply for each message that the client is to get, and their handles."""
        tags = parse_tags(pop.expression or "") if pop.expression_type == "TAG" else None
        replies, handles, size = [], [], 0
        for record in loops.decode_records(popped.records):
            key = pop.topic, record.queue_id
            handle = Handle(pop.group, key, record.queue_offset, popped.stamp)
            if tags is not None and record.properties.get(TAGS) not in tags:  # only its hash is
                with suppress(Refusal):
                    await acks.ack(call.session, handle)
            elif size >= _FULL_REPLY_BYTES or not call.is_wanted:
                with suppress(Refusal):
                    await acks.hide_for(call.session, handle, 0, was_tried=False)
            elif (body := await self._body_of(call, acks, record, handle)) is not None:
                replies.append(reply := messages.ReceiveMessageResponse())
                fill_message(reply.message, record, body)
                system = reply.message.system_properties
                system.receipt_handle = tokens.receipt_handle(handle)
                set_ms(system.invisible_duration, pop.invisible_ms)
                handles.append(handle)
                size += len(body)
        return replies, handles

    async def _body_of(
        self, call: Call, acks: Acks, record: Record, handle: Handle
    ) -> bytes | None:
        try:
            return plain_body(record)
        except UndecodableBody as error:
            if record.topic.startswith(DEAD_LETTER_PREFIX):
                return record.body
            self.warnings.warn(
                "Offset {handle.offset} of {handle.key[0]} queue {handle.key[1]} goes to the dead "
                "letters of group {handle.group}, as no SDK could read it: {error}",
                handle=handle,
                error=error,
            )
        with suppress(Refusal):
            await acks.give_up(call.session, handle)
        return None


def checked_invisible_ms(ms: int, least_ms: int) -> int:
    if not least_ms <= ms <= MAX_INVISIBLE_MS:
        remark = f"a message can be invisible for {least_ms} ms to 7 days, not for {ms} ms"
        raise Refusal(Code.ILLEGAL_INVISIBLE_TIME, remark)
    return ms
