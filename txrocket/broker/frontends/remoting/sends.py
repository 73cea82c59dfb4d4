"""Sends: all that one read brought is stored with one write, and answered with one."""

from collections.abc import Callable
from functools import partial
from typing import Final

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._values import SendStatus
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.receipts import Accepted, ReceiptEncoder
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.frontends.remoting.sessions import born_host_of
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.publishing.admission import Admission, SendOptions
from txrocket.broker.publishing.publisher import Publisher
from txrocket.broker.publishing.quotas import Quotas
from txrocket.broker.term import CurrentTerm
from txrocket.loops import loops
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call, answer, error_response
from txrocket.runtime.errors import StoreUnavailable
from txrocket.wire import requests
from txrocket.wire.errors import IllegalMessage
from txrocket.wire.frames import Command, memory_size, response
from txrocket.wire.plain_sends import SEND_KINDS, Vouch
from txrocket.wire.properties import parse_properties
from txrocket.wire.records import Record, count_batch_entries
from txrocket.wire.requests import Send, read_request

StoreHost = Callable[[Connection], bytes]

_SEND_BYTES: Final = 2048  # roughly, beside its body
_OWN_LIMIT_SINCE: Final = 121  # 3.4.9


class Sends:
    """Gathers the consecutive sends of a read into one `RecordBatch`, in their order.

    Plain ones go from their bytes to records in the inner loops. Any other goes through `Admission`
    alone, and is refused, or not, for itself.
    """

    def __init__(
        self, config: BrokerConfig, statistics: Statistics, term: CurrentTerm, store_host: StoreHost
    ) -> None:
        self._statistics = statistics
        self._term = term
        self._store_host = store_host
        self._receipts = ReceiptEncoder(config.name, config.region, config.trace_on)

    def serve(self, routes: Routes) -> None:
        self._sessions = routes.sessions
        routes.handlers.add_run(list(SEND_KINDS.values()), self._send)
        routes.handlers.add_send_taker(self._take_plain)
        routes.handlers.add(requests.SendReply, self._reply)
        routes.handlers.add(requests.SendReplyV2, self._reply)

    def _take_plain(
        self, connection: Connection, data: bytes, start: int, vouch: Vouch | None
    ) -> int:
        began_s, store_host = self._statistics.clock.seconds(), self._store_host(connection)
        try:
            writes = self._term().writes()
        except StoreUnavailable:
            return start
        rules = writes.admission.plain_rules(self._sessions[connection])
        end, records, tickets = loops.take_sends(
            data, start, rules, connection.peer_host, store_host, vouch
        )
        if not tickets:
            return start
        accepted = Accepted(store_host, tickets, records)
        try:
            self._publish(writes.publisher, connection, accepted, end - start, began_s)
        except IllegalMessage:  # one of them does not fit the format, and `_send` finds which
            return start
        return end

    def _send(self, connection: Connection, commands: list[Command]) -> None:
        self._store(connection, self._sessions[connection], commands, have_had_turn=False)

    def _store(
        self,
        connection: Connection,
        session: ClientSession,
        commands: list[Command],
        have_had_turn: bool,
    ) -> None:
        began_s = self._statistics.clock.seconds()
        try:
            writes = self._term().writes()
        except StoreUnavailable as error:
            self._refuse(connection, commands, error)
            return
        quotas = None if have_had_turn else writes.quotas
        accepted = self._admit(writes.admission, quotas, session, connection, commands)
        size = sum([len(command.body) for command, _, _ in accepted.others])
        try:
            self._publish(writes.publisher, connection, accepted, size, began_s)
        except IllegalMessage as error:
            if accepted.count == 1:
                self._refuse(connection, accepted.commands(), error)
                return
            for command in accepted.commands():  # one misfit must not cost the others
                self._store(connection, session, [command], have_had_turn=True)

    def _publish(
        self,
        publisher: Publisher,
        connection: Connection,
        accepted: Accepted,
        size: int,
        began_s: float,
    ) -> None:
        """Have them answered, now or later, unless it raises IllegalMessage."""
        try:
            room = publisher.publish(
                accepted.batch, partial(self._answer, connection, accepted, began_s)
            )
        except StoreUnavailable as error:
            self._refuse(connection, accepted.commands(), error)
            return
        if accepted.count and not accepted.is_answered:
            # Sends that wait for a disk or a slave keep their frames and their records in memory.
            accepted.note_waiting(memory := 2 * size + _SEND_BYTES * accepted.count)
            connection.count_unanswered(accepted.count, memory)
        if room:
            connection.pause(room)
            room.addCallback(lambda _: connection.resume(room))

    def _admit(
        self,
        admission: Admission,
        quotas: Quotas | None,
        session: ClientSession,
        connection: Connection,
        commands: list[Command],
    ) -> Accepted:
        accepted = Accepted(self._store_host(connection))
        hosts = born_host_of(session, connection), accepted.store_host
        for command in commands:
            try:
                send = read_request(command, SEND_KINDS[command.code])
                if quotas and quotas.apply_to(session.account, send.topic):
                    count = count_batch_entries(command.body) if send.batch else 1
                    if turn := quotas.turn(session.account, send.topic, count, len(command.body)):
                        self._store_in_turn(turn, connection, session, command)
                        continue
                record, options = _read_send(send, command, *hosts)
                if send.batch:
                    records = admission.batch(session, record, options)
                    accepted.add(command, records, record.queue_id)
                else:
                    accepted.add(command, [record], admission.message(session, record, options))
            except Exception as error:
                self._refuse(connection, [command], error)
        return accepted

    def _store_in_turn(
        self, turn: Deferred[None], connection: Connection, session: ClientSession, send: Command
    ) -> None:
        def go_on(_: None) -> None:
            self._store(connection, session, [send], have_had_turn=True)
            connection.count_unanswered(-1, -size)

        connection.count_unanswered(1, size := memory_size(send))
        turn.addCallback(go_on)

    def _answer(
        self,
        connection: Connection,
        accepted: Accepted,
        began_s: float,
        outcome: SendStatus | Failure,
    ) -> None:
        size = accepted.note_answered()
        if isinstance(outcome, Failure):
            self._refuse(connection, accepted.commands(), outcome)
        else:
            receipts = self._receipts.encode(outcome, accepted)
            if size and connection.unanswered_count > accepted.count:
                connection.write_soon(receipts)  # one sync or confirmation often ends several waits
            else:
                connection.write(receipts, at_once=True)
            self._statistics.note_sends(accepted.count, began_s)
        if size:
            connection.count_unanswered(-accepted.count, -size)

    def _refuse(
        self, connection: Connection, commands: list[Command], problem: Exception | Failure
    ) -> None:
        self._statistics.note_failed_sends(len(commands))
        connection.write(b"".join([answer(c, error_response(c, problem)) for c in commands]))

    async def _reply(self, send: Send, call: Call) -> Command:
        connection, command = call
        if send.batch:
            raise IllegalMessage("a reply is one message, not a batch")
        session = self._sessions[connection]
        record, options = _read_send(
            send, command, born_host_of(session, connection), self._store_host(connection)
        )
        replies = self._term().writes().request_reply
        status = await replies.reply(session, record, options)
        if status is None:
            return response(msgId="0", queueId=record.queue_id, queueOffset=0)
        return Command(status.value, self._receipts.fields([record], record.queue_id))


def _read_send(
    send: Send, command: Command, born_host: bytes, store_host: bytes
) -> tuple[Record, SendOptions]:
    record = Record(
        send.topic,
        send.queue_id,
        command.body,
        parse_properties(send.properties),
        send.flag,
        send.sys_flag,
        send.born_timestamp,
        born_host,
        store_host,
        send.reconsume_times,
    )
    options = SendOptions(
        send.producer_group,
        send.default_topic,
        send.default_topic_queue_nums,
        own_retry_limit(send.max_reconsume_times, command),
        send.unit_mode,
    )
    return record, options


def own_retry_limit(given: int | None, command: Command) -> int | None:
    """The oldest clients send a value that they do not mean."""
    return given if command.version >= _OWN_LIMIT_SINCE else None
