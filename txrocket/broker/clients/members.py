"""Who is in each group now. Membership belongs to a channel, and heartbeats keep it alive."""

from collections.abc import Iterable
from typing import Final

import attrs
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.access.accounts import SUB
from txrocket.broker.clients.session import Channel, ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.groups import Groups
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.timing import Repeater
from txrocket.wire.bodies import (
    ClientConnection,
    ConsumerData,
    HeartbeatData,
    ProducerData,
    Subscription,
)
from txrocket.wire.codes import TopicFlag
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import MAX_NAME_LENGTH, RETRY_PREFIX, is_topic_name

_log = Logger()

SCAN_INTERVAL_S: Final = 10
EXPIRY_S: Final = 120
MAX_GROUPS_A_CONNECTION: Final = 10_000


@attrs.define(eq=False)
class Member:
    session: ClientSession
    client_id: str
    language: str
    version: int
    seen_s: float
    subscriptions: dict[str, Subscription] = attrs.Factory(dict)

    def __str__(self) -> str:
        return f"{quoted(self.client_id)} at {self.channel.peer}"

    @property
    def channel(self) -> Channel:
        return self.session.channel

    def describe(self) -> ClientConnection:
        return ClientConnection(self.channel.peer, self.client_id, self.language, self.version)

    @property
    def expressions(self) -> dict[str, str]:
        return {topic: wanted.sub_string or "*" for topic, wanted in self.subscriptions.items()}


@attrs.define
class ConsumerGroup:
    """All members are served by one table of subscriptions, whatever each asked for."""

    latest: ConsumerData
    members: dict[Channel, Member] = attrs.Factory(dict)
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
    """The producers and consumers that are online. It is the same under every role."""

    def __init__(
        self, clock: IReactorTime, config: BrokerConfig, groups: Groups, term: CurrentTerm
    ) -> None:
        self._clock = clock
        self._config = config
        self._groups = groups
        self._term = term
        self.consumers: dict[str, ConsumerGroup] = {}
        self.producers: dict[str, dict[Channel, Member]] = {}
        self.clients: dict[str, Member] = {}  # by id, whatever their groups
        self._client_ids: dict[Channel, str] = {}
        self._joined: dict[Channel, set[str]] = {}  # the groups, of either kind, it may be in
        self.scanner = Repeater(clock, SCAN_INTERVAL_S, self._expire)

    def has_given_up(self, group: str, topic: str) -> bool:
        """Whether the group is online, and reads other topics only."""
        online = self.consumers.get(group)
        return bool(online and online.subscriptions and topic not in online.subscriptions)

    def heartbeat(
        self, session: ClientSession, heartbeat: HeartbeatData, language: str, version: int
    ) -> None:
        """Join the groups that it names, or stay in them."""
        channel = session.channel
        for consumer in heartbeat.consumer_data_set or ():
            session.require_group(consumer.group_name)
            for subscription in consumer.subscription_data_set or ():
                session.require_topic(subscription.topic, SUB)
        self._check_groups(heartbeat, self._joined.get(channel, set()))
        client = Member(session, heartbeat.client_id, language, version, self._clock.seconds())
        self._forget_client(channel)
        self.clients[client.client_id], self._client_ids[channel] = client, client.client_id
        joined = self._joined.setdefault(channel, set())
        for producer in heartbeat.producer_data_set or ():
            joined.add(producer.group_name)
            self.producers.setdefault(producer.group_name, {})[channel] = client
        for consumer in heartbeat.consumer_data_set or ():
            joined.add(consumer.group_name)
            subscriptions = {
                wanted.topic: wanted for wanted in consumer.subscription_data_set or ()
            }
            self._prepare_group(consumer)
            self._join(consumer, attrs.evolve(client, subscriptions=subscriptions))

    def _check_groups(self, heartbeat: HeartbeatData, joined: set[str]) -> None:
        parts: list[ProducerData | ConsumerData] = [*(heartbeat.producer_data_set or ())]
        parts += heartbeat.consumer_data_set or ()
        names = {part.group_name for part in parts}
        if len(joined | names) > MAX_GROUPS_A_CONNECTION:
            raise BadRequest(f"a connection may be in at most {MAX_GROUPS_A_CONNECTION} groups")
        if max(map(len, [heartbeat.client_id, *names])) > MAX_NAME_LENGTH:
            raise BadRequest(f"a client id or group name has at most {MAX_NAME_LENGTH} characters")

    def _prepare_group(self, consumer: ConsumerData) -> None:
        self._term().provide_group(consumer.group_name)
        settings = self._groups.find(consumer.group_name)
        retry_topic = RETRY_PREFIX + consumer.group_name
        if settings and settings.retry_queue_nums > 0 and is_topic_name(retry_topic):
            sys_flag = TopicFlag.UNIT_SUB if consumer.unit_mode else 0
            self._term().provide_topic(retry_topic, settings.retry_queue_nums, sys_flag)

    def _join(self, consumer: ConsumerData, member: Member) -> None:
        name = consumer.group_name
        group = self.consumers.setdefault(name, ConsumerGroup(consumer))
        group.latest = consumer
        before = group.members.get(member.channel)
        if before is None or before.expressions != member.expressions:
            _warn_of_clashes(name, group, member)
        group.members[member.channel] = member
        topics_before = set(group.subscriptions)
        group.settle_subscriptions(member.subscriptions)
        if before is None or topics_before != group.subscriptions.keys():
            self._notify(name, group)

    def unregister(
        self, session: ClientSession, producer_group: str | None, consumer_group: str | None
    ) -> None:
        """This needs no right, as a client can take only its own channel out of a group."""
        channel = session.channel
        if producer_group is not None:
            self._leave_producers(producer_group, channel)
        if consumer_group is not None:
            self._leave_consumers(consumer_group, channel)
        for name in filter(None, (producer_group, consumer_group)):
            group = self.consumers.get(name)
            is_consumer = group is not None and channel in group.members
            if not (is_consumer or channel in self.producers.get(name, ())):
                self._joined.get(channel, set()).discard(name)

    def _forget_client(self, channel: Channel) -> None:
        client = self.clients.get(self._client_ids.pop(channel, ""))
        if client and client.channel is channel:
            del self.clients[client.client_id]

    def disconnected(self, channel: Channel) -> None:
        self._forget_client(channel)
        for name in self._joined.pop(channel, ()):
            self._leave_producers(name, channel)
            self._leave_consumers(name, channel)

    def _expire(self) -> None:
        oldest_s = self._clock.seconds() - EXPIRY_S
        consumers = {name: group.members for name, group in self.consumers.items()}
        for groups, leave in (
            (dict(self.producers), self._leave_producers),
            (consumers, self._leave_consumers),
        ):
            for name, members in groups.items():
                for member in [member for member in members.values() if member.seen_s < oldest_s]:
                    leave(name, member.channel)

    def _leave_producers(self, name: str, channel: Channel) -> None:
        if self.producers.get(name, {}).pop(channel, None) and not self.producers[name]:
            del self.producers[name]

    def _leave_consumers(self, name: str, channel: Channel) -> None:
        group = self.consumers.get(name)
        if group is None or not group.members.pop(channel, None):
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
                member.channel.members_changed(name)

    def client_ids(self, session: ClientSession, name: str) -> list[str]:
        session.require_group(name)
        group = self.consumers.get(name)
        if group is None:
            raise BadRequest(f"group {quoted(name)} has no consumer here")
        # An id that is listed twice would leave the second one's queues to nobody.
        return list(dict.fromkeys(member.client_id for member in group.members.values()))


def _warn_of_clashes(name: str, group: ConsumerGroup, member: Member) -> None:
    others = [other for other in group.members.values() if other.channel is not member.channel]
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
