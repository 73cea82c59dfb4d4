"""Who is in each group now. Membership belongs to a connection, and heartbeats keep it alive."""

from collections.abc import Iterable
from typing import Final

import attrs
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket._errors import Unanswered
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.timing import Repeater
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    ClientConnection,
    ConsumerData,
    HeartbeatData,
    MemberList,
    ProducerData,
    Subscription,
)
from txrocket.wire.codes import TopicFlag
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response
from txrocket.wire.names import MAX_NAME_LENGTH, RETRY_PREFIX, is_topic_name

_log = Logger()

SCAN_INTERVAL_S: Final = 10
EXPIRY_S: Final = 120
MAX_HEARTBEAT_BYTES: Final = 4 * 1024 * 1024
MAX_GROUPS_A_CONNECTION: Final = 10_000


@attrs.define(eq=False)
class Member:
    connection: Connection
    client_id: str
    language: str
    version: int
    seen_s: float
    subscriptions: dict[str, Subscription] = attrs.Factory(dict)

    def __str__(self) -> str:
        return f"{quoted(self.client_id)} at {self.connection.peer}"

    def tell(self, command: Command) -> None:
        """One-way. A member that does not take it is about to be gone anyway."""
        self.connection.notify(command).addErrback(lambda failure: failure.trap(Unanswered))

    def describe(self) -> ClientConnection:
        return ClientConnection(self.connection.peer, self.client_id, self.language, self.version)

    @property
    def expressions(self) -> dict[str, str]:
        return {topic: wanted.sub_string or "*" for topic, wanted in self.subscriptions.items()}


@attrs.define
class ConsumerGroup:
    """All members are served by one table of subscriptions, whatever each asked for."""

    latest: ConsumerData
    members: dict[Connection, Member] = attrs.Factory(dict)
    subscriptions: dict[str, Subscription] = attrs.Factory(dict)

    def settle_subscriptions(self, topics: Iterable[str]) -> None:
        """For each of `topics`, the subscription of the highest version wins."""
        self.subscriptions = {
            topic: max(offers, key=lambda subscription: subscription.sub_version)
            for topic in topics
            if (
                offers := [
                    m.subscriptions[topic]
                    for m in self.members.values()
                    if topic in m.subscriptions
                ]
            )
        }


class Members:
    def __init__(
        self, clock: IReactorTime, config: BrokerConfig, groups: Groups, topics: Topics
    ) -> None:
        self._clock = clock
        self._config = config
        self._groups = groups
        self._topics = topics
        self.consumers: dict[str, ConsumerGroup] = {}
        self.producers: dict[str, dict[Connection, Member]] = {}
        self.clients: dict[str, Member] = {}  # by id, whatever their groups
        self._client_ids: dict[Connection, str] = {}
        self._joined: dict[Connection, set[str]] = {}  # the groups, of either kind, it may be in
        self.scanner = Repeater(clock, SCAN_INTERVAL_S, self._expire)

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.Heartbeat, self._heartbeat)
        handlers.add(requests.UnregisterClient, self._unregister)
        handlers.add(requests.ListMembers, self._list)
        handlers.on_disconnect(self._disconnected)

    def has_given_up(self, group: str, topic: str) -> bool:
        """Whether the group is online, and reads other topics only."""
        online = self.consumers.get(group)
        return bool(online and online.subscriptions and topic not in online.subscriptions)

    def _heartbeat(self, _: requests.Heartbeat, call: Call) -> Command:
        connection, command = call
        heartbeat = read_heartbeat(command)
        self._check_groups(heartbeat, self._joined.get(connection, set()))
        client = Member(
            connection,
            heartbeat.client_id,
            command.language,
            command.version,
            self._clock.seconds(),
        )
        self._forget_client(connection)
        self.clients[client.client_id], self._client_ids[connection] = client, client.client_id
        joined = self._joined.setdefault(connection, set())
        for producer in heartbeat.producer_data_set or ():
            joined.add(producer.group_name)
            self.producers.setdefault(producer.group_name, {})[connection] = client
        for consumer in heartbeat.consumer_data_set or ():
            joined.add(consumer.group_name)
            subscriptions = {
                wanted.topic: wanted for wanted in consumer.subscription_data_set or ()
            }
            self._prepare_group(consumer)
            self._join(consumer, attrs.evolve(client, subscriptions=subscriptions))
        # Without this field a client must assume that a delivery time would be ignored.
        return response(timers=True)

    def _check_groups(self, heartbeat: HeartbeatData, joined: set[str]) -> None:
        parts: list[ProducerData | ConsumerData] = [*(heartbeat.producer_data_set or ())]
        parts += heartbeat.consumer_data_set or ()
        names = {part.group_name for part in parts}
        if len(joined | names) > MAX_GROUPS_A_CONNECTION:
            raise BadRequest(f"a connection may be in at most {MAX_GROUPS_A_CONNECTION} groups")
        if max(map(len, [heartbeat.client_id, *names])) > MAX_NAME_LENGTH:
            raise BadRequest(f"a client id or group name has at most {MAX_NAME_LENGTH} characters")

    def _prepare_group(self, consumer: ConsumerData) -> None:
        settings = self._groups.find(consumer.group_name)
        retry_topic = RETRY_PREFIX + consumer.group_name
        if settings and settings.retry_queue_nums > 0 and is_topic_name(retry_topic):
            sys_flag = TopicFlag.UNIT_SUB if consumer.unit_mode else 0
            self._topics.ensure(retry_topic, settings.retry_queue_nums, sys_flag)

    def _join(self, consumer: ConsumerData, member: Member) -> None:
        name = consumer.group_name
        group = self.consumers.setdefault(name, ConsumerGroup(consumer))
        group.latest = consumer
        before = group.members.get(member.connection)
        if before is None or before.expressions != member.expressions:
            _warn_of_clashes(name, group, member)
        group.members[member.connection] = member
        topics_before = set(group.subscriptions)
        group.settle_subscriptions(member.subscriptions)
        if before is None or topics_before != group.subscriptions.keys():
            self._notify(name, group)

    def _unregister(self, request: requests.UnregisterClient, call: Call) -> Command:
        if request.producer_group is not None:
            self._leave_producers(request.producer_group, call.connection)
        if request.consumer_group is not None:
            self._leave_consumers(request.consumer_group, call.connection)
        for name in filter(None, (request.producer_group, request.consumer_group)):
            group = self.consumers.get(name)
            is_consumer = group is not None and call.connection in group.members
            if not (is_consumer or call.connection in self.producers.get(name, ())):
                self._joined.get(call.connection, set()).discard(name)
        return response()

    def _forget_client(self, connection: Connection) -> None:
        client = self.clients.get(self._client_ids.pop(connection, ""))
        if client and client.connection is connection:
            del self.clients[client.client_id]

    def _disconnected(self, connection: Connection) -> None:
        self._forget_client(connection)
        for name in self._joined.pop(connection, ()):
            self._leave_producers(name, connection)
            self._leave_consumers(name, connection)

    def _expire(self) -> None:
        oldest_s = self._clock.seconds() - EXPIRY_S
        consumers = {name: group.members for name, group in self.consumers.items()}
        for groups, leave in (
            (dict(self.producers), self._leave_producers),
            (consumers, self._leave_consumers),
        ):
            for name, members in groups.items():
                for member in [member for member in members.values() if member.seen_s < oldest_s]:
                    leave(name, member.connection)

    def _leave_producers(self, name: str, connection: Connection) -> None:
        if self.producers.get(name, {}).pop(connection, None) and not self.producers[name]:
            del self.producers[name]

    def _leave_consumers(self, name: str, connection: Connection) -> None:
        group = self.consumers.get(name)
        if group is None or not group.members.pop(connection, None):
            return
        if group.members:
            # Those who stay should not be left with the filter of one who has gone.
            newest = max(group.members.values(), key=lambda member: member.seen_s)
            group.settle_subscriptions(newest.subscriptions)
            self._notify(name, group)
        else:
            del self.consumers[name]

    def _notify(self, name: str, group: ConsumerGroup) -> None:
        """Have the members share out the queues now, rather than at their next 20 s round."""
        settings = self._groups.by_name.get(name)
        if settings and not settings.notify_consumer_ids_changed_enable:
            return
        if self._config.notify_members:
            for member in list(group.members.values()):
                member.tell(requests.MembersChanged(name).command())

    def _list(self, request: requests.ListMembers, _: Call) -> Command:
        group = self.consumers.get(request.consumer_group)
        if group is None:
            raise BadRequest(f"group {quoted(request.consumer_group)} has no consumer here")
        # An id that is listed twice would leave the second one's queues to nobody.
        client_ids = dict.fromkeys(member.client_id for member in group.members.values())
        return response(fastjson.encode(MemberList(list(client_ids))))


def read_heartbeat(command: Command) -> HeartbeatData:
    if len(command.body) > MAX_HEARTBEAT_BYTES:
        raise BadRequest(f"a heartbeat has at most {MAX_HEARTBEAT_BYTES} bytes")
    return fastjson.decode(command.body, HeartbeatData)


def _warn_of_clashes(name: str, group: ConsumerGroup, member: Member) -> None:
    others = [
        other for other in group.members.values() if other.connection is not member.connection
    ]
    if twin := next((other for other in others if other.client_id == member.client_id), None):
        _log.warn(
            "Group {name} has two clients with one id, {twin} and {member}, so both will read "
            "the same queues; give each its own instanceName",
            name=quoted(name),
            twin=twin,
            member=member,
        )
    if rival := next((other for other in others if other.expressions != member.expressions), None):
        _log.warn(
            "Members of group {name} subscribe differently, so some will miss messages: "
            "{rival} wants {rival_wants}, and {member} wants {wants}",
            name=quoted(name),
            rival=rival,
            rival_wants=_describe_wants(rival, member),
            member=member,
            wants=_describe_wants(member, rival),
        )


def _describe_wants(member: Member, other: Member) -> str:
    differing = sorted(member.expressions.items() - other.expressions.items())[:5]
    wants = [f"{quoted(expression)} of {quoted(topic)}" for topic, expression in differing]
    return " and ".join(wants) or "fewer topics"
