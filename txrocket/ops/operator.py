"""The admin client, with the further questions that the operations ask."""

from collections.abc import AsyncIterator, Awaitable, Collection, Coroutine, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, Final, TypeVar

from twisted.internet.defer import Deferred

from txrocket._errors import Refusal, RocketError, TopicNotFound
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client import Admin
from txrocket.client._admin import Broker, Lag
from txrocket.client._deferreds import all_of, deferred, sleep
from txrocket.client._presence import Presence
from txrocket.client.consuming.positions import Place, offset_at
from txrocket.client.producing.sender import Sender
from txrocket.loops import loops
from txrocket.runtime.timing import within
from txrocket.wire import fastjson, names, requests
from txrocket.wire.bodies import (
    AllProgress,
    GroupConnections,
    GroupList,
    HeartbeatData,
    KvTable,
    MemberStatus,
    MessageQueue,
    TimeSpans,
    TopicConfig,
    TopicTable,
)
from txrocket.wire.codes import PullFlag, ResponseCode
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import Command
from txrocket.wire.records import Record

_T = TypeVar("_T")

_AT_ONCE: Final = 32
_PULLED: Final = (
    ResponseCode.SUCCESS,
    ResponseCode.PULL_RETRY_IMMEDIATELY,
    ResponseCode.PULL_OFFSET_MOVED,
)
_SLOW_TIMEOUT_S: Final = 30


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


class Operator(Admin):
    _passed_over: Collection[str] = ()

    def pass_over(self, addresses: Collection[str]) -> None:
        """Leave out the brokers that are known not to answer, so that the others can be asked."""
        self._passed_over = addresses

    @property
    def now_s(self) -> float:
        return self._clock.seconds()

    def sleep(self, seconds: float) -> Deferred[None]:
        return sleep(self._clock, max(seconds, 0))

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

    def registered_brokers(self) -> Deferred[list[Broker]]:
        return super().brokers()

    @deferred
    async def brokers(self) -> list[Broker]:
        reachable = [
            broker._replace(addresses=addresses)
            for broker in await self.registered_brokers()
            if (
                addresses := {
                    n: a for n, a in broker.addresses.items() if a not in self._passed_over
                }
            )
        ]
        self._routes.note_brokers(
            {broker.name: broker.addresses for broker in reachable}, are_all=True
        )
        return reachable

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

    async def addresses(self) -> dict[str, str]:
        """By broker name: the master's, or else a slave's."""
        return {broker.name: self._routes.replica(broker.name) for broker in await self.brokers()}

    async def writable_queues(self, topic: str) -> list[Queue]:
        if queues := (await self._routes.require(topic)).writable:
            return queues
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

    async def system_topics(self) -> set[str]:
        own = {name for b in await self.brokers() for name in (b.name, b.cluster)}
        return names.system_topics(own)

    async def readers(self, topic: str) -> list[str]:
        answers = await self.ask_each(requests.ListReaders(topic), GroupList)
        return sorted({group for answer in answers.values() for group in answer.group_list})

    async def connections(self, group: str) -> GroupConnections | None:
        """As the broker that has the most of them sees it. None if it is offline."""
        request, absent = requests.GetConnections(group), ResponseCode.CONSUMER_NOT_ONLINE
        if not self._routes.brokers:
            await self.brokers()
        addresses = [self._routes.replica(broker) for broker in self._routes.brokers]
        bodies = await all_of(self._ask_if_known(a, request, absent) for a in addresses)
        views = [fastjson.decode(body, GroupConnections) for body in bodies if body]
        return max(views, key=lambda view: len(view.connection_set), default=None)

    async def member_status(self, group: str, client_id: str) -> MemberStatus | None:
        """What a consumer says of itself, if it says anything."""
        for broker in self._routes.brokers:
            try:
                request = requests.ReportStatus(group, client_id)
                return await self.ask(self._routes.replica(broker), request, MemberStatus)
            except (Refusal, Malformed):
                continue
        return None

    async def positions(self) -> dict[str, dict[Queue, Lag]]:
        """Of every group that has committed anything."""
        by_group: dict[str, dict[Queue, Lag]] = {}
        request = requests.GetAllProgress(without_times=True)
        for answer in (await self.ask_each(request, AllProgress)).values():
            for group, tables in (item for each in answer.groups for item in each.items()):
                for key, at in (item for table in tables for item in table.offset_table.items()):
                    position = Lag(at.consumer_offset, at.broker_offset)
                    by_group.setdefault(group, {})[queue_of(key)] = position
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
        await self._session.call(self._routes.master(queue.broker), request)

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
        self, broker: str, topic: str, key: str
    ) -> Awaitable[list[ReceivedMessage]]:
        """Unlike `messages_by_key`, this reaches the topics that have no route."""
        return self._query(broker, topic, key)

    def by_offset_id(
        self, brokers: Iterable[str], offset_id: str
    ) -> Awaitable[ReceivedMessage | None]:
        return self._view(brokers, offset_id)
