"""The admin client."""

from collections.abc import Iterable
from contextlib import aclosing, suppress
from datetime import datetime
from itertools import chain
from typing import Any, Final, NamedTuple

from txrocket._errors import InvalidArgument, Refusal
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Queue, Tls
from txrocket.client import _timers
from txrocket.client._deferreds import all_of, deferred, sleep
from txrocket.client._following import LAST_PAUSE_S, call_master
from txrocket.client._lifecycle import Client
from txrocket.client._timers import Timer
from txrocket.client.consuming.positions import Place, checked_place, offset_at
from txrocket.loops import loops
from txrocket.runtime.timing import epoch_ms
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import log_offset_of_id
from txrocket.wire.attributes import MESSAGE_TYPES, MessageType, edit_for
from txrocket.wire.bodies import (
    ClusterInfo,
    GroupConfig,
    GroupConnections,
    GroupTable,
    MessageQueue,
    QueueProgress,
    ReadProgress,
    TopicList,
)
from txrocket.wire.codes import Perm, PullFlag, ResponseCode
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import Command
from txrocket.wire.names import MASTER_ID, TOOLS_GROUP
from txrocket.wire.properties import lookup_keys

MOST_A_QUERY: Final = 64
_ELECTION_S: Final = 2
_CHANGES: Final = (
    requests.UpdateTopic,
    requests.DeleteTopic,
    requests.DeleteGroup,
)
_NO_SETTINGS: Final = (
    ResponseCode.REQUEST_CODE_NOT_SUPPORTED,
    ResponseCode.TOPIC_NOT_EXIST,
    ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST,
)


class Broker(NamedTuple):
    """A master and its replicas, as the name servers know them.

    Args:
        cluster: The name of its cluster.
        name: Its name.
        addresses: Each member's `HOST:PORT` by its broker id, of which 0 is the master's.
    """

    cluster: str
    name: str
    addresses: dict[int, str]


class Lag(NamedTuple):
    """How far a group has got in one queue.

    Args:
        committed: The offset that the group reads next. For a group that pops, it is how many
            messages are finished, wherever they lie.
        end: The offset that the queue's next message will get.
    """

    committed: int
    end: int

    @property
    def unread(self) -> int:
        """How many messages the group has yet to finish."""
        return max(self.end - self.committed, 0)

    @property
    def in_flight(self) -> int:
        """Of the unread, how many have been popped and not yet acknowledged."""
        return 0

    @property
    def _first_unfinished(self) -> int:
        return self.committed


class _PoppedLag(Lag):
    """It has these beside the tuple, which programs unpack as a pair."""

    in_flight = _first_unfinished = 0


def lag_with_flight(finished: int, end: int, in_flight: int, first_unfinished: int) -> Lag:
    lag = _PoppedLag(finished, end)
    lag.in_flight, lag._first_unfinished = in_flight, first_unfinished
    return lag


def lag_of(progress: QueueProgress) -> Lag:
    finished, end = progress.consumer_offset, progress.broker_offset
    if progress.oldest_offset is None or progress.pull_offset is None:
        return Lag(finished, end)
    return lag_with_flight(finished, end, progress.pull_offset - finished, progress.oldest_offset)


class Member(NamedTuple):
    """A consumer that is connected.

    Args:
        client_id: Its id, which is unique in its group.
        address: The `HOST:PORT` from which it is connected.
        language: The language that its client names, such as "JAVA" or "PYTHON".
    """

    client_id: str
    address: str
    language: str


class Admin(Client):
    """Manages topics and groups, and finds messages. It always asks afresh, and creates no topic
    by looking it up.

    Args:
        namesrv: The name servers, as `HOST:PORT` joined by `;`. None takes `NAMESRV_ADDR`.
        namespace: A prefix for topics and groups, as Java's clients apply it.
        credentials: The account that signs each request.
        tls: True or a `Tls` to encrypt all connections.
        reactor: In `txrocket.client`, the reactor to run on in place of the global one.
    """

    _only_existing_topics = True

    def __init__(
        self,
        namesrv: str | None = None,
        *,
        namespace: str | None = None,
        credentials: Credentials | None = None,
        tls: Tls | bool | None = None,
        reactor: Any = None,
    ) -> None:
        super().__init__(namesrv, namespace, credentials, tls, reactor)

    @deferred
    async def brokers(self) -> list[Broker]:
        """Returns the brokers that are registered with the name servers."""
        self._require()
        reply = await self._session.call_name_server(requests.GetClusterInfo())
        table = fastjson.decode(reply.body, ClusterInfo).broker_addr_table
        self._routes.note_brokers({name: data.broker_addrs for name, data in table.items()})
        return sorted(Broker(data.cluster, name, data.broker_addrs) for name, data in table.items())

    async def _named(self, names: Iterable[str] | None) -> list[Broker]:
        """All brokers, or those of the named brokers and clusters."""
        brokers = await self.brokers()
        wanted = None if names is None else {names} if isinstance(names, str) else set(names)
        if unknown := (wanted or set()) - {name for b in brokers for name in (b.name, b.cluster)}:
            raise InvalidArgument(f"there is no broker or cluster called {min(unknown)}")
        return [b for b in brokers if wanted is None or wanted & {b.name, b.cluster}]

    async def _masters(
        self, names: Iterable[str] | None = None, wants_all: bool = False
    ) -> list[Broker]:
        """The brokers that have one. An election is given a moment, if it is in the way."""
        names = names if names is None or isinstance(names, str) else list(names)
        deadline_s = self._clock.seconds() + _ELECTION_S
        while True:
            brokers = await self._named(names)
            masters = [broker for broker in brokers if MASTER_ID in broker.addresses]
            is_enough = masters == brokers or (masters and not wants_all)
            if is_enough or self._clock.seconds() >= deadline_s:
                break
            await sleep(self._clock, LAST_PAUSE_S)
        if not masters:
            raise Refusal(ResponseCode.SERVICE_NOT_AVAILABLE, "no master broker is registered")
        return masters

    async def _ask_master(
        self, broker: str, request: requests.Request, body: bytes = b""
    ) -> Command:
        return await call_master(self._session, self._routes, broker, request, body)

    async def _ask_masters(
        self, request: requests.Request, body: bytes = b"", names: Iterable[str] | None = None
    ) -> list[Command]:
        masters = await self._masters(names, wants_all=isinstance(request, _CHANGES))
        return await all_of(
            call_master(self._session, self._routes, broker.name, request, body)
            for broker in masters
        )

    async def _ask_if_known(self, address: str, request: requests.Request, absent: int) -> bytes:
        try:
            return (await self._session.call(address, request)).body
        except Refusal as error:
            if error.code != absent or "AclException" in error.remark:
                raise
            return b""

    def _visible(self, names: Iterable[str]) -> list[str]:
        return sorted(
            {self._session.off_wire(n) for n in names if self._session.is_in_namespace(n)}
        )

    # Topics

    @deferred
    async def topics(self) -> list[str]:
        """Returns the names of all topics, or of those in the namespace if there is one."""
        self._require()
        reply = await self._session.call_name_server(requests.ListTopics())
        return self._visible(fastjson.decode(reply.body, TopicList).topic_list)

    @deferred
    async def create_topic(
        self,
        topic: str,
        queues: int = 8,
        *,
        read_queues: int | None = None,
        readable: bool = True,
        writable: bool = True,
        brokers: Iterable[str] | None = None,
        message_type: MessageType | None = None,
    ) -> None:
        """Creates a topic, or changes one that exists.

        Args:
            topic: The topic's name.
            queues: How many queues it has on each broker.
            read_queues: How many of them are read, if not as many as are written.
            readable: Whether consumers may read it.
            writable: Whether producers may send to it.
            brokers: The names of the brokers or clusters to put it on. None stands for all.
            message_type: The only type that gRPC producers may send to it. A topic keeps its type
                unless one is given, and a new one without a type takes every type, as "MIXED" does.
        """
        name = self._session.on_wire(self._session.checked_topic(topic))
        reads = queues if read_queues is None else read_queues
        if min(queues, reads) < 1:
            raise InvalidArgument("a topic needs at least one queue")
        perm = Perm.READ * readable | Perm.WRITE * writable
        if message_type is not None:
            brokers = brokers if brokers is None or isinstance(brokers, str) else list(brokers)
            await self._check_message_type(name, message_type, brokers)
        request = requests.UpdateTopic(name, reads, queues, perm, attributes=edit_for(message_type))
        await self._ask_masters(request, names=brokers)

    async def _check_message_type(
        self, topic: str, message_type: str, brokers: Iterable[str] | None
    ) -> None:
        if message_type not in MESSAGE_TYPES:
            raise InvalidArgument(
                f"message_type is one of {', '.join(MESSAGE_TYPES)}, not {message_type!r}"
            )
        request = requests.GetTopicConfig(topic)
        for broker in await self._masters(brokers, wants_all=True):
            await self._ask_for_settings(broker.name, request, "message types")

    async def _ask_for_settings(
        self, broker: str, request: requests.Request, needed: str | None
    ) -> bytes:
        """Empty if there are none. A broker too old to say would ignore the `needed` setting."""
        try:
            return (await call_master(self._session, self._routes, broker, request)).body
        except Refusal as error:
            if error.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED and needed:
                remark = f"{broker} has no {needed}; it needs a newer txrocket, or RocketMQ 5"
                raise Refusal(error.code, remark) from None
            if error.code not in _NO_SETTINGS:
                raise
            return b""

    @deferred
    async def delete_topic(self, topic: str) -> None:
        """Deletes a topic and its messages on all brokers.

        Args:
            topic: The topic's name.
        """
        name = self._session.on_wire(self._session.checked_topic(topic))
        await self._ask_masters(requests.DeleteTopic(name))
        await all_of(
            self._session.call(a, requests.DeleteRoute(name)) for a in self._session.name_servers
        )

    @deferred
    async def queues(self, topic: str) -> list[Queue]:
        """Returns every queue of a topic that can be read or written.

        Args:
            topic: The topic's name.
        """
        self._require()
        route = await self._routes.require(topic)
        return sorted({*route.readable, *route.writable})

    @deferred
    async def offsets(self, topic: str) -> dict[Queue, range]:
        """Returns the offsets that hold a message in each queue of a topic.

        Args:
            topic: The topic's name.
        """
        queues = await self.queues(topic)
        firsts, ends = await all_of(self._offsets_at(queues, place) for place in ("first", "last"))
        return dict(zip(queues, map(range, firsts, ends), strict=True))

    async def _offsets_at(self, queues: list[Queue], place: Place) -> list[int]:
        return await all_of(
            offset_at(self._session, self._routes, queue, place) for queue in queues
        )

    # Groups

    @deferred
    async def groups(self) -> list[str]:
        """Returns the names of all consumer groups, or of those in the namespace."""
        replies = await self._ask_masters(requests.GetAllGroups())
        return self._visible(n for r in replies for n in fastjson.decode(r.body, GroupTable).groups)

    @deferred
    async def create_group(
        self, group: str, *, enabled: bool = True, max_retries: int = 16, fifo: bool | None = None
    ) -> None:
        """Creates a consumer group, or changes one that exists.

        Args:
            group: The consumer group's name.
            enabled: A group that is not enabled gets no messages.
            max_retries: How often a message is retried, for consumers that name no limit
                themselves.
            fifo: Whether its gRPC consumers get messages in order. None leaves that as it is.
        """
        name = self._session.on_wire(self._session.checked_group(group))
        settings = GroupConfig(name, consume_enable=enabled, retry_max_times=max_retries)
        masters = await self._masters(wants_all=True)
        bodies = await self._group_bodies({broker.name: settings for broker in masters}, fifo)
        await all_of(
            self._ask_master(broker, requests.UpdateGroup(), body)
            for broker, body in bodies.items()
        )

    async def _group_bodies(
        self, by_broker: dict[str, GroupConfig], fifo: bool | None
    ) -> dict[str, bytes]:
        """Apache 5 replaces all of a group's settings, so those to keep are read first."""

        async def body_for(broker: str, settings: GroupConfig) -> bytes:
            request = requests.GetGroupConfig(settings.group_name)
            held = await self._ask_for_settings(broker, request, "FIFO groups" if fifo else None)
            before = fastjson.decode(held, GroupConfig) if held else settings
            return fastjson.encode(settings.keeping(before, fifo))

        bodies = await all_of(body_for(*each) for each in by_broker.items())
        return dict(zip(by_broker, bodies, strict=True))

    @deferred
    async def delete_group(self, group: str) -> None:
        """Deletes a consumer group with its offsets. Its retry and dead-letter topics stay.

        Args:
            group: The consumer group's name.
        """
        await self._ask_masters(requests.DeleteGroup(self._session.on_wire(group), True, True))

    @deferred
    async def members(self, group: str) -> list[Member]:
        """Returns the consumers of a group that are connected.

        Args:
            group: The consumer group's name.
        """
        request = requests.GetConnections(self._session.on_wire(group))
        addresses = [self._routes.replica(broker.name) for broker in await self.brokers()]
        bodies = await all_of(
            self._ask_if_known(a, request, ResponseCode.CONSUMER_NOT_ONLINE) for a in addresses
        )
        found = (
            c
            for body in bodies
            if body
            for c in fastjson.decode(body, GroupConnections).connection_set
        )
        return sorted(
            {c.client_id: Member(c.client_id, c.client_addr, c.language) for c in found}.values()
        )

    @deferred
    async def lag(self, group: str, topic: str | None = None) -> dict[Queue, Lag]:
        """Returns how far a group has got in each queue.

        Args:
            group: The consumer group's name.
            topic: The topic to look at. None stands for each in which the group has an offset.
        """
        session = self._session
        request = requests.GetProgress(session.on_wire(group), topic and session.on_wire(topic))
        lags = {}
        for reply in await self._ask_masters(request):
            for key, progress in fastjson.decode(reply.body, ReadProgress).offset_table.items():
                queue = fastjson.decode(key.encode(), MessageQueue)
                place = Queue(session.off_wire(queue.topic), queue.broker_name, queue.queue_id)
                lags[place] = lag_of(progress)
        return dict(sorted(lags.items()))

    @deferred
    async def reset_offsets(self, group: str, topic: str, to: Place) -> None:
        """Moves a group, whether or not its consumers are running.

        Args:
            group: The consumer group's name.
            topic: The topic in which it is moved.
            to: Where to: "first", "last" or a datetime.
        """
        queues = await self.queues(topic)
        offsets = await self._offsets_at(queues, checked_place(to))
        names = self._session.on_wire(topic), self._session.on_wire(group)
        await all_of(
            call_master(
                self._session,
                self._routes,
                queue.broker,
                requests.CommitOffset(names[0], queue.id, names[1], at),
            )
            for queue, at in zip(queues, offsets, strict=True)
        )
        time_ms = epoch_ms(to) if isinstance(to, datetime) else {"first": 0, "last": -1}[to]
        request = requests.ResetOffsets(*names, time_ms, is_force=True)
        for broker in {queue.broker for queue in queues}:
            await self._ask_if_known(
                self._routes.master(broker), request, ResponseCode.CONSUMER_NOT_ONLINE
            )

    # Timers

    @deferred
    async def timers(self, topic: str | None = None, *, limit: int = 1000) -> list[Timer]:
        """Returns the messages that wait for their `deliver_at`, the soonest due first.

        On Apache's 4.x broker it raises `NotSupported`.

        Args:
            topic: The topic that they are bound for. None stands for all, and takes an
                administrator's account under access control.
            limit: The most to return. If more wait, those that were sent first are returned.
        """
        self._require()
        if limit < 1:
            raise InvalidArgument("limit must be above 0")
        topic = None if topic is None else self._session.checked_topic(topic)

        async def first_at(broker: Broker) -> list[Timer]:
            found: list[Timer] = []
            pages = _timers.pages(self._session, self._ask_master, [broker.name], topic)
            async with aclosing(pages):
                async for page in pages:
                    if len(found := found + page) >= limit:
                        break
            return found

        found = chain.from_iterable(await all_of(map(first_at, await self.brokers())))
        oldest = sorted(found, key=lambda timer: timer.message._store_order())[:limit]
        return sorted(oldest, key=lambda timer: timer.due_at)

    @deferred
    async def cancel_timer(self, topic: str, message_id: str) -> bool:
        """Sees that a message sent with `deliver_at` is never delivered.

        It returns False if no such message waits. On Apache's 4.x broker it raises `NotSupported`.

        Args:
            topic: The topic that the message was sent to.
            message_id: Either of the message's ids.
        """
        self._require()
        brokers = await self._routes.holders(topic)
        return await _timers.cancel(self._session, self._ask_master, brokers, topic, message_id)

    # Messages

    def _received(self, body: bytes, broker: str) -> list[ReceivedMessage]:
        session = self._session
        return [
            session.received(record, Queue(session.off_wire(record.topic), broker, record.queue_id))
            for record in loops.decode_records(body)
        ]

    @deferred
    async def message(self, topic: str, message_id: str) -> ReceivedMessage | None:
        """Returns a stored message, or None if there is none with that id.

        Args:
            topic: The topic that holds it.
            message_id: Either of its ids.
        """
        if found := await self.messages_by_key(topic, message_id, limit=1):
            return found[0]
        if log_offset_of_id(message_id) is None:
            return None
        return await self._view({queue.broker for queue in await self.queues(topic)}, message_id)

    async def _view(self, brokers: Iterable[str], offset_id: str) -> ReceivedMessage | None:
        """Only these brokers are asked, whatever address the id holds.

        The id is compared with the record's own, not with the broker's address: a record keeps its
        store host through promotions and changes of address, but its offset may be used again.
        """
        log_offset = log_offset_of_id(offset_id)
        for broker in () if log_offset is None else brokers:
            address, request = self._routes.replica(broker), requests.ViewMessage(log_offset or 0)
            with suppress(Malformed):  # Apache gives whatever bytes lie at an offset
                for message in self._received(
                    await self._ask_if_known(address, request, 1), broker
                ):
                    if message.offset_message_id == offset_id.upper():
                        return message
        return None

    @deferred
    async def messages_by_key(
        self,
        topic: str,
        key: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = MOST_A_QUERY,
    ) -> list[ReceivedMessage]:
        """Returns the newest messages with a key, the oldest of them first.

        Args:
            topic: The topic to search.
            key: One of the keys that they were sent with.
            since: The earliest time at which they were stored.
            until: The latest time at which they were stored.
            limit: The most to return. A broker gives at most 64.
        """
        span_ms = epoch_ms(since) if since else 0, epoch_ms(until) if until else 2**63 - 1
        brokers = {queue.broker for queue in await self.queues(topic)}
        found = await all_of(self._query(broker, topic, key, span_ms) for broker in brokers)
        return sorted(chain.from_iterable(found), key=ReceivedMessage._store_order)[-limit:]

    async def _query(
        self,
        broker: str,
        topic: str,
        key: str,
        span_ms: tuple[int, int] = (0, 2**63 - 1),
        before: int | None = None,
    ) -> list[ReceivedMessage]:
        request = requests.QueryByKey(self._session.on_wire(topic), key, MOST_A_QUERY, *span_ms)
        request.before = before
        address = self._routes.replica(broker)
        body = await self._ask_if_known(address, request, ResponseCode.QUERY_NOT_FOUND)
        # Apache compares only hashes.
        return [m for m in self._received(body, broker) if key in lookup_keys(m._record.properties)]

    @deferred
    async def messages_by_time(
        self, topic: str, since: datetime, until: datetime | None = None, *, limit: int = 100
    ) -> list[ReceivedMessage]:
        """Returns the first messages that were stored in a span of time, the oldest first.

        Args:
            topic: The topic to search.
            since: The start of the span.
            until: Its end. None leaves it open.
            limit: The most to return.
        """
        queues = await self.queues(topic)
        starts = await self._offsets_at(queues, since)
        span_ms = range(epoch_ms(since), epoch_ms(until) + 1 if until else 2**63)
        found = await all_of(
            self._read(q, at, span_ms, limit) for q, at in zip(queues, starts, strict=True)
        )
        return sorted(
            (message for messages in found for message in messages),
            key=ReceivedMessage._store_order,
        )[:limit]

    async def _read(
        self, queue: Queue, offset: int, span_ms: range, limit: int
    ) -> list[ReceivedMessage]:
        found: list[ReceivedMessage] = []
        while len(found) < limit:
            topic = self._session.on_wire(queue.topic)
            pull = requests.Pull(
                topic,
                queue.id,
                TOOLS_GROUP,
                offset,
                sys_flag=PullFlag.HAS_SUBSCRIPTION,
                subscription="*",
            )
            body = await self._ask_if_known(
                self._routes.replica(queue.broker), pull, ResponseCode.PULL_NOT_FOUND
            )
            messages = self._received(body, queue.broker)
            found += [m for m in messages if m._record.store_timestamp_ms in span_ms]
            if not messages or messages[-1]._record.store_timestamp_ms >= span_ms.stop:
                break
            offset = messages[-1].queue_offset + 1
        return found
