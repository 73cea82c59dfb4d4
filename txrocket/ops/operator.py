"""The admin client, with the further questions that the operations ask."""

from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Final, TypeVar

from msgspec.structs import replace
from twisted.internet.defer import Deferred

from txrocket._errors import Refusal, RocketError, TopicNotFound, TopicUnavailable, Unanswered
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client import Admin
from txrocket.client._admin import Broker, Lag, lag_of, lag_with_flight
from txrocket.client._deferreds import all_of, deferred, sleep
from txrocket.client._presence import Presence
from txrocket.client._routes import TopicQueues
from txrocket.client.consuming.positions import Place, offset_at
from txrocket.client.producing.sender import Sender
from txrocket.loops import loops
from txrocket.ops.coverage import PATIENCE_S, AnsweringRoutes, Coverage, RollCall
from txrocket.runtime.slices import Pacer, in_slices
from txrocket.runtime.timing import within
from txrocket.wire import fastjson, names, requests
from txrocket.wire.bodies import (
    AllProgress,
    GroupConfig,
    GroupConnections,
    GroupList,
    GroupTable,
    HeartbeatData,
    KvTable,
    MemberStatus,
    MessageQueue,
    ProgressPage,
    QueueProgress,
    QueueRange,
    ReadProgress,
    ReadRanges,
    TimeSpans,
    TopicConfig,
    TopicTable,
)
from txrocket.wire.codes import PullFlag, ResponseCode
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import Command
from txrocket.wire.pop import Flight
from txrocket.wire.pop_requests import GetFlight
from txrocket.wire.records import Record

_T = TypeVar("_T")

_AT_ONCE: Final = 32
_PULLED: Final = (
    ResponseCode.SUCCESS,
    ResponseCode.PULL_RETRY_IMMEDIATELY,
    ResponseCode.PULL_OFFSET_MOVED,
)
_SLOW_TIMEOUT_S: Final = 30
# Under `txrocket up` the console shares the broker's reactor, so large answers go in slices.
_DECODED_BYTES_A_TURN: Final = 64 * 1024
_QUEUES_A_TURN: Final = 4000


async def a_few_at_a_time(jobs: Iterable[Awaitable[_T]]) -> list[_T]:
    """Apache refuses requests that come faster than its threads take them."""
    results, remaining = [], iter(jobs)
    while some := list(islice(remaining, _AT_ONCE)):
        results += await all_of(some)
    return results


def queue_of(key: str) -> Queue:
    """From the key of a table of queues."""
    queue = fastjson.decode(key.encode(), MessageQueue)
    return Queue(queue.topic, queue.broker_name, queue.queue_id)


def joined_types(types: set[str | None]) -> str | None:
    """A topic's message type, on which its brokers may differ."""
    return "/".join(sorted(each or "MIXED" for each in types)) if any(types) else None


def _lags(table: dict[str, QueueProgress]) -> dict[Queue, Lag]:
    return {queue_of(key): lag_of(at) for key, at in table.items()}


def _positions_in_whole(body: bytes) -> Iterator[tuple[str, Queue, Lag]]:
    for each in fastjson.decode(body, AllProgress).groups:
        for group, tables in each.items():
            for table in tables:
                yield from ((group, *item) for item in _lags(table.offset_table).items())


def _positions_on_page(body: bytes) -> Iterator[tuple[str, Queue, Lag]]:
    page = fastjson.decode(body, ProgressPage)
    for its in page.topics:
        for queue_id, lag in enumerate(map(Lag, its.committed, its.ends)):
            if flight := its.in_flight.get(queue_id):
                lag = lag_with_flight(*lag, *flight)
            yield its.group, Queue(its.topic, page.broker_name, queue_id), lag


class Operator(Admin):
    """After `call_roll` it leaves out the servers that did not answer, which `coverage` names."""

    _routes: AnsweringRoutes

    def __init__(self, namesrv: str | None, **options: Any) -> None:
        super().__init__(namesrv, **options)
        self._routes = AnsweringRoutes(self._session, only_existing=True)
        self.roll = RollCall(self._session)
        self.coverage = Coverage()

    async def call_roll(self, patience_s: float = PATIENCE_S) -> Coverage:
        coverage = self.coverage = await self.roll.take(patience_s)
        addresses: dict[str, dict[int, str]] = {}
        for each in coverage.brokers:
            if not each.missing_since_ms:
                addresses.setdefault(each.name, {})[each.id] = each.address
        self._routes.avoid(coverage.silent)
        self._routes.note_brokers(addresses, are_all=True)
        return coverage

    @property
    def now_s(self) -> float:
        return self._clock.seconds()

    def sleep(self, seconds: float) -> Deferred[None]:
        return sleep(self._clock, max(seconds, 0))

    def pacer(self, cost_a_turn: int) -> Pacer:
        return Pacer(self._clock, cost_a_turn)

    @property
    def name_servers(self) -> list[str]:
        return sorted(self._session.name_servers)

    def sender(self) -> Sender:
        presence = Presence(self._session, self._routes, lambda: HeartbeatData(self.client_id))
        return Sender(self._session, self._routes, presence, "txrocket-operator", avoid_slow=False)

    async def _start(self) -> None:
        self._routes.refresher.stop()  # a console would ask for ever about each topic once shown

    async def briefly(self, patience_s: float, job: Coroutine[Any, Any, _T]) -> _T | None:
        """None if it fails or takes longer."""
        with suppress(RocketError):
            return await within(self._clock, patience_s, Deferred.fromCoroutine(job))
        return None

    def checked(self, topic: str) -> str:
        return self._session.checked_topic(topic)

    def received(self, record: Record, queue: Queue) -> ReceivedMessage:
        return self._session.received(record, queue)

    @deferred
    async def brokers(self) -> list[Broker]:
        return [
            broker._replace(addresses=addresses)
            for broker in await super().brokers()
            if (
                addresses := {
                    n: a for n, a in broker.addresses.items() if a not in self.coverage.silent
                }
            )
        ]

    async def masters(self) -> list[str]:
        """The brokers that have one."""
        return [each.name for each in await self.brokers() if names.MASTER_ID in each.addresses]

    async def _ask_masters(
        self, request: requests.Request, body: bytes = b"", names: Iterable[str] | None = None
    ) -> list[Command]:
        """A slave will do for a question, if its master is away."""
        is_question = isinstance(request, requests.GetProgress | requests.GetAllGroups)
        if not (is_question and (addresses := await self.addresses())):
            return await super()._ask_masters(request, body, names)
        return await all_of(self.call(address, request) for address in addresses.values())

    ask_master = Admin._ask_master

    async def ask_if_known(self, broker: str, request: requests.Request, absent: int) -> bytes:
        """Of its master. Empty if that answers with the code `absent`."""
        return await self._ask_if_known(self._routes.master(broker), request, absent)

    async def ask_name_server(self, address: str, request: requests.Request) -> Command:
        if problem := self.coverage.name_servers.get(address):
            raise Unanswered(problem)
        return await self._session.call(address, request)

    async def _route(self, topic: str) -> TopicQueues:
        try:
            return await self._routes.require(topic)
        except TopicNotFound:
            if caveat := self.coverage.caveat:
                raise TopicUnavailable(
                    f"no broker that answers has topic {topic}{caveat}"
                ) from None
            raise

    @deferred
    async def queues(self, topic: str) -> list[Queue]:
        route = await self._route(topic)
        queues = {q for q in (*route.readable, *route.writable) if self._routes.answers(q.broker)}
        if not queues and (caveat := self.coverage.caveat):
            raise TopicUnavailable(f"no broker that answers has topic {topic}{caveat}")
        return sorted(queues)

    async def call(
        self, address: str, request: requests.Request, timeout_s: float = _SLOW_TIMEOUT_S
    ) -> Command:
        return await self._session.call(address, request, timeout_s=timeout_s)

    async def ask(
        self,
        address: str,
        request: requests.Request,
        shape: type[_T],
        timeout_s: float = _SLOW_TIMEOUT_S,
    ) -> _T:
        return fastjson.decode((await self.call(address, request, timeout_s)).body, shape)

    async def ask_in_pages(
        self, address: str, request: requests.GetAllProgress | requests.GetSummary
    ) -> AsyncIterator[Command]:
        """Apache and earlier releases know no pages, and give one answer with everything."""
        page = "0"
        while page.isdecimal():
            yield (reply := await self.call(address, replace(request, page=int(page))))
            page = reply.fields.get("nextPage", "")

    async def queue_ranges(self, address: str, topic: str) -> dict[Queue, QueueRange]:
        reply = await self.call(address, requests.GetTopicStats(topic))
        ranges: dict[Queue, QueueRange] = {}
        async for part in self._in_parts(reply.body):
            table = fastjson.decode(part, ReadRanges).offset_table
            ranges |= {queue_of(key): its for key, its in table.items()}
        return ranges

    async def progress(self, group: str) -> dict[Queue, Lag]:
        """As `lag`, for a group that may read very many queues."""
        lags: dict[Queue, Lag] = {}
        for reply in await self._ask_masters(requests.GetProgress(group)):
            async for part in self._in_parts(reply.body):
                lags |= _lags(fastjson.decode(part, ReadProgress).offset_table)
        return lags

    async def flight(self, group: str, message: ReceivedMessage) -> Flight | None:
        """None unless the group pops its queue, from one of txrocket's brokers."""
        queue = message.queue
        request = GetFlight(queue.topic, queue.id, group, message.queue_offset)
        with suppress(Refusal, Unanswered):
            reply = await self.call(self._routes.master(queue.broker), request)
            return fastjson.decode(reply.body, Flight)
        return None

    async def _in_parts(self, body: bytes) -> AsyncIterator[bytes]:
        parts = fastjson.cut_table(body, _DECODED_BYTES_A_TURN)
        async for (part,) in in_slices(self._clock, parts, 1):
            yield part

    async def addresses(self) -> dict[str, str]:
        """By broker name: the master's, or else a slave's."""
        return {broker.name: self._routes.replica(broker.name) for broker in await self.brokers()}

    async def writable_queues(self, topic: str) -> list[Queue]:
        if queues := (await self._route(topic)).writable:
            # With no master at all, a send waits for an election.
            return [queue for queue in queues if self._routes.has_master(queue.broker)] or queues
        raise TopicNotFound(f"no broker takes messages for topic {topic}; see that it is writable")

    async def wait_for_route(self, topic: str, brokers: set[str]) -> None:
        """Apache answers a change before its name servers have heard of it."""
        deadline_s = self.now_s + _SLOW_TIMEOUT_S
        while not (
            (route := await self._routes.fetch(topic))
            and brokers <= {q.broker for q in route.readable}
        ):
            if self.now_s > deadline_s:
                raise TopicNotFound(f"topic {topic} was created, but the name server has no route")
            await self.sleep(0.05)

    async def max_message_bytes(self) -> int:
        """The least of the brokers' limits, or Apache's default if they will not say."""
        try:
            settings = await all_of(map(self.settings, (await self.addresses()).values()))
        except Refusal:
            settings = []
        return min((int(its["maxMessageSize"]) for its in settings), default=4 * 1024 * 1024)

    async def ask_each(self, request: requests.Request, shape: type[_T]) -> dict[str, _T]:
        addresses = await self.addresses()
        answers = await all_of(self.ask(address, request, shape) for address in addresses.values())
        return dict(zip(addresses, answers, strict=True))

    async def status(self, address: str) -> dict[str, str]:
        reply = await self._session.call(address, requests.GetBrokerStatus())
        return fastjson.decode(reply.body, KvTable).table

    async def settings(self, address: str) -> dict[str, str]:
        reply = await self._session.call(address, requests.GetBrokerConfig())
        lines = (line.partition("=") for line in reply.body.decode(errors="replace").splitlines())
        return {key.strip(): text.strip() for key, _, text in lines}

    async def topic_settings(self) -> dict[str, dict[str, TopicConfig]]:
        """By topic, then broker."""
        by_topic: dict[str, dict[str, TopicConfig]] = {}
        for broker, table in (await self.ask_each(requests.GetAllTopics(), TopicTable)).items():
            for name, topic in table.topics.items():
                by_topic.setdefault(name, {})[broker] = topic
        return dict(sorted(by_topic.items()))

    async def group_settings(self) -> dict[str, dict[str, GroupConfig]]:
        """By group, then broker."""
        by_group: dict[str, dict[str, GroupConfig]] = {}
        for broker, table in (await self.ask_each(requests.GetAllGroups(), GroupTable)).items():
            for name, group in table.groups.items():
                by_group.setdefault(name, {})[broker] = group
        return dict(sorted(by_group.items()))

    async def message_type(self, topic: str) -> str | None:
        """None if it has none, or its brokers are too old to have one."""
        request, types = requests.GetTopicConfig(topic), set()
        for broker in {queue.broker for queue in await self.queues(topic)}:
            with suppress(Refusal):
                settings = await self.ask(self._routes.replica(broker), request, TopicConfig)
                types.add(settings.message_type)
        return joined_types(types)

    async def system_topics(self) -> set[str]:
        own = {name for b in await self.brokers() for name in (b.name, b.cluster)}
        return names.system_topics(own)

    async def readers(self, topic: str) -> list[str]:
        answers = await self.ask_each(requests.ListReaders(topic), GroupList)
        groups = {group for answer in answers.values() for group in answer.group_list}
        return sorted(group for group in groups if not group.startswith(names.RESEND_GROUP))

    async def connections(self, group: str) -> GroupConnections | None:
        """As the broker that has the most of them sees it. None if it is offline."""
        request, absent = requests.GetConnections(group), ResponseCode.CONSUMER_NOT_ONLINE
        if not self._routes.brokers:
            await self.brokers()
        bodies = await all_of(
            self._ask_if_known(a, request, absent) for a in self._known_addresses()
        )
        views = [fastjson.decode(body, GroupConnections) for body in bodies if body]
        return max(views, key=lambda view: len(view.connection_set), default=None)

    def _known_addresses(self) -> list[str]:
        """As `addresses`, without asking a name server again."""
        routes = self._routes
        return [routes.replica(broker) for broker in routes.brokers if routes.answers(broker)]

    async def member_status(self, group: str, client_id: str) -> MemberStatus | None:
        """What a consumer says of itself, if it says anything."""
        for address in self._known_addresses():
            try:
                return await self.ask(
                    address, requests.ReportStatus(group, client_id), MemberStatus
                )
            except (Refusal, Malformed):
                continue
        return None

    async def positions(self) -> dict[str, dict[Queue, Lag]]:
        """Of every group that has committed anything."""
        by_group: dict[str, dict[Queue, Lag]] = {}
        request, pacer = requests.GetAllProgress(without_times=True), self.pacer(_QUEUES_A_TURN)

        async def add_from(address: str) -> None:
            async for reply in self.ask_in_pages(address, request):
                read = _positions_on_page if "page" in reply.fields else _positions_in_whole
                for group, queue, lag in read(reply.body):
                    by_group.setdefault(group, {})[queue] = lag
                    await pacer.spend()

        await all_of(map(add_from, (await self.addresses()).values()))
        return dict(sorted(by_group.items()))

    async def waits_s(self, group: str, topic: str, broker: str) -> dict[Queue, float]:
        """For each queue, how long ago the group's next message was stored."""
        request = requests.GetTimeSpans(topic, group)
        answer = await self.ask(self._routes.replica(broker), request, TimeSpans)
        now_ms = self.now_s * 1000
        return {
            # Apache counts from 1970 where the next message has expired.
            Queue(topic, broker, span.message_queue.queue_id): (
                span.delay_time if span.delay_time < now_ms / 2 else now_ms - span.min_time_stamp
            )
            / 1000
            for span in answer.spans
        }

    async def offset_at(self, queue: Queue, place: Place) -> int:
        return await offset_at(self._session, self._routes, queue, place)

    async def commit(self, group: str, queue: Queue, offset: int) -> None:
        request = requests.CommitOffset(queue.topic, queue.id, group, offset)
        await self.ask_master(queue.broker, request)

    async def pages(self, queue: Queue, offsets: range) -> AsyncIterator[list[Record]]:
        """What remains of these offsets, without joining a group."""
        offset = offsets.start
        while offset < offsets.stop:
            reply = await self._pull(queue, offset)
            next_offset = int(reply.fields.get("nextBeginOffset", offset))
            if reply.code not in _PULLED or next_offset <= offset:
                raise Refusal(reply.code, f"cannot read offset {offset} of {queue}: {reply.remark}")
            if records := [
                r for r in loops.decode_records(reply.body) if r.queue_offset in offsets
            ]:
                yield records
            offset = next_offset

    async def _pull(self, queue: Queue, offset: int) -> Command:
        flags = PullFlag.HAS_SUBSCRIPTION
        pull = requests.Pull(queue.topic, queue.id, names.TOOLS_GROUP, offset, 1024, flags)
        pull.subscription = "*"
        connection = await self._session.pool.connect(self._routes.replica(queue.broker))
        return await connection.request(self._session.signed(pull.command()), _SLOW_TIMEOUT_S)

    def stored_with_key(
        self, broker: str, topic: str, key: str, span_ms: tuple[int, int], before: int | None
    ) -> Awaitable[list[ReceivedMessage]]:
        """Unlike `messages_by_key`, this reaches the topics that have no route."""
        return self._query(broker, topic, key, span_ms, before)

    def by_offset_id(
        self, brokers: Iterable[str], offset_id: str
    ) -> Awaitable[ReceivedMessage | None]:
        return self._view(brokers, offset_id)
