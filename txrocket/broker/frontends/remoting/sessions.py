"""A connection as the services see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Unanswered
from txrocket.access.accounts import Account
from txrocket.broker.clients.session import Channel, ClientSession
from txrocket.broker.publishing.admission import SendOptions
from txrocket.remoting.connection import Connection
from txrocket.runtime.timing import now_ms
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import offset_message_id, unpack_host
from txrocket.wire.bodies import MessageQueue, OffsetList, QueueOffset, QueueTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.properties import UNIQ_KEY, format_properties
from txrocket.wire.records import Record, encode_record

PUSH_TIMEOUT_S: Final = 10


class RemotingChannel(Channel):
    def __init__(self, clock: IReactorTime, connection: Connection) -> None:
        super().__init__(clock, connection.budget, connection.peer_ip, connection.peer)
        self._clock = clock
        self.connection = connection
        self.language = ""  # of its heartbeats
        self.has_had_heartbeat_refused = False

    @property
    def has_room(self) -> bool:
        return self.connection.is_open and self.connection.has_room

    def room(self) -> Deferred[None]:
        return self.connection.room()

    def yield_turn(self) -> None:
        self.connection.yield_turn()

    def _tell(self, command: Command) -> None:
        self.connection.notify(command).addErrback(lambda failure: failure.trap(Unanswered))

    def members_changed(self, group: str) -> None:
        self._tell(requests.MembersChanged(group).command())

    def move_offsets(
        self, group: str, topic: str, timestamp_ms: int, offsets: dict[MessageQueue, int]
    ) -> None:
        if self.language == "CPP":
            listed = [
                QueueOffset(q.broker_name, at, q.queue_id, q.topic) for q, at in offsets.items()
            ]
            body = fastjson.encode(OffsetList(listed))
        else:
            body = fastjson.encode_bare(QueueTable(offsets))
        self._tell(requests.MoveOffsets(topic, group, timestamp_ms).command(body))

    def check_transaction(self, half: Record, message: Record) -> None:
        offset_id = offset_message_id(half.store_host, half.log_offset)
        message_id = half.properties.get(UNIQ_KEY, offset_id)
        question = requests.CheckTransaction(
            half.queue_offset, half.log_offset, message_id, message_id, offset_id
        )
        self._tell(question.command(encode_record(message)))

    async def push_reply(self, reply: Record, options: SendOptions) -> bool:
        push = requests.PushReply(
            options.producer_group,
            reply.topic,
            reply.queue_id,
            options.template_topic,
            options.template_queues,
            reply.sys_flag,
            reply.born_timestamp_ms,
            reply.flag,
            format_properties(reply.properties),
            reply.reconsume_times,
            born_host="{}:{}".format(*unpack_host(reply.born_host)),
            store_host="{}:{}".format(*unpack_host(reply.store_host)),
            store_timestamp=now_ms(self._clock),
        )
        taken = await self.connection.request(push.command(reply.body), PUSH_TIMEOUT_S)
        return taken.code == ResponseCode.SUCCESS


class ForwardedSession(ClientSession):
    """A client whose request another member has passed on. The channel is that member's."""

    __slots__ = ("born_host",)

    def __init__(self, channel: Channel, account: Account | None, born_host: bytes) -> None:
        super().__init__(channel, account)
        self.born_host = born_host


def born_host_of(session: ClientSession, connection: Connection) -> bytes:
    return session.born_host if isinstance(session, ForwardedSession) else connection.peer_host


class Sessions(dict[Connection, ClientSession]):
    """The session of each connection's latest request. Indexing begins one, with no account."""

    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock

    def __missing__(self, connection: Connection) -> ClientSession:
        session = self[connection] = ClientSession(RemotingChannel(self._clock, connection))
        return session

    def sign_in(self, connection: Connection, account: Account) -> None:
        """Each request is signed by itself, so one connection can speak for several accounts."""
        if (session := self[connection]).account is not account:
            self[connection] = ClientSession(session.channel, account)

    @contextmanager
    def standing_in(self, connection: Connection, session: ClientSession) -> Iterator[None]:
        """For requests that were held, or are another client's. The connection may have closed."""
        latest, self[connection] = self.get(connection), session
        try:
            yield
        finally:
            if self.pop(connection, None) and latest:
                self[connection] = latest
