"""One client's way to a cluster: its identity, its connections and its name servers."""

import os
import socket
import uuid
from collections.abc import Callable
from typing import Any, Final

from twisted.internet.interfaces import IReactorTime

from txrocket._errors import InvalidArgument, Unanswered
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Queue, Tls
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.remoting.tls import client_tls
from txrocket.wire import names
from txrocket.wire.addresses import split_address
from txrocket.wire.bodies import MessageQueue
from txrocket.wire.errors import BadRequest, Malformed
from txrocket.wire.forwarding import MOVED_TO
from txrocket.wire.frames import Command
from txrocket.wire.properties import RETRY_TOPIC
from txrocket.wire.records import Record
from txrocket.wire.requests import Request
from txrocket.wire.signing import sign

TIMEOUT_S: Final = 5
_GROUP_PREFIXES: Final = (names.RETRY_PREFIX, names.DEAD_LETTER_PREFIX)


class Session:
    def __init__(
        self,
        namesrv: str | None,
        namespace: str | None,
        credentials: Credentials | None,
        tls: Tls | bool | None,
        reactor: Any,
    ) -> None:
        if reactor is None:
            from twisted.internet import reactor as global_reactor

            reactor = global_reactor
        self.clock: IReactorTime = reactor
        self._name_servers = _name_servers(namesrv or os.environ.get("NAMESRV_ADDR", ""))
        self._prefix = f"{namespace}%" if namespace else ""
        self._credentials = credentials
        # The random part tells apart containers that share a host name and a process id.
        self.client_id = f"{socket.gethostname()}@{os.getpid()}#{uuid.uuid4().hex[:12]}"
        self.handlers = Handlers()
        secure = client_tls(Tls() if tls is True else tls, reactor) if tls else None
        self.is_secure = secure is not None
        self.pool = ConnectionPool(reactor, self.handlers, secure)
        # Told of a connection whose broker has passed a request on to the master.
        self.on_misdirected: Callable[[Connection], object] = lambda _: None

    def signed(self, command: Command) -> Command:
        return sign(command, self._credentials)

    async def call(
        self, address: str, request: Request, body: bytes = b"", timeout_s: float = TIMEOUT_S
    ) -> Command:
        """The successful response. Raises `Unanswered`, or the server's `Refusal`."""
        reply = await self.pool.call(address, self.signed(request.command(body)), timeout_s)
        if MOVED_TO in reply.fields and (connection := self.pool.open_connection(address)):
            self.on_misdirected(connection)
        return reply

    @property
    def name_servers(self) -> list[str]:
        return list(self._name_servers)

    def prefer_name_server(self, address: str) -> None:
        self._name_servers.sort(key=address.__ne__)

    async def call_name_server(self, request: Request) -> Command:
        """Asks one after another until one answers, starting with the last that did."""
        complaints = []
        for address in self.name_servers:
            try:
                return await self.call(address, request, timeout_s=3)
            except Unanswered as error:
                complaints.append(str(error))
                self._name_servers.sort(key=address.__eq__)
        raise Unanswered(f"no name server answers: {'; '.join(complaints)}")

    def on_wire(self, name: str) -> str:
        """A topic's or a group's name inside the namespace."""
        if not self._prefix or name in names.SYSTEM_TOPICS or name.endswith("_REPLY_TOPIC"):
            return name
        kind = next((prefix for prefix in _GROUP_PREFIXES if name.startswith(prefix)), "")
        return kind + self._prefix + name.removeprefix(kind)

    def off_wire(self, name: str) -> str:
        kind = next((prefix for prefix in _GROUP_PREFIXES if name.startswith(prefix)), "")
        return kind + name.removeprefix(kind).removeprefix(self._prefix)

    def wire_queue(self, queue: Queue) -> MessageQueue:
        return MessageQueue(queue.broker, queue.id, self.on_wire(queue.topic))

    def is_in_namespace(self, name: str) -> bool:
        return not self._prefix or self.off_wire(name) != name

    def checked_topic(self, name: str) -> str:
        try:
            names.check_topic_name(name)
            names.check_topic_name(self.on_wire(name))
        except BadRequest as error:
            raise InvalidArgument(error.remark) from None
        return name

    def checked_group(self, name: str) -> str:
        try:
            names.check_group_name(name)
        except BadRequest as error:
            raise InvalidArgument(error.remark) from None
        return name

    def received(self, record: Record, queue: Queue) -> ReceivedMessage:
        topic = queue.topic
        if topic.startswith(names.RETRY_PREFIX):
            topic = self.off_wire(record.properties.get(RETRY_TOPIC, record.topic))
        return ReceivedMessage(record, topic, queue)


def _name_servers(text: str) -> list[str]:
    try:
        pairs = [split_address(part) for part in text.split(";") if part.strip()]
    except Malformed as error:
        raise InvalidArgument(f"{error}; join several name servers with ;") from None
    if not pairs:
        raise InvalidArgument("give the name servers as HOST:PORT, or set NAMESRV_ADDR")
    return [f"{host}:{port}" for host, port in pairs]
