"""Who is in each group now. Membership belongs to a channel, and heartbeats keep it alive."""

import math
from collections.abc import Callable
from typing import Final

import attrs
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.access.accounts import SUB
from txrocket.broker.clients.consumer_group import ConsumerGroup, Member
from txrocket.broker.clients.notices import Notices
from txrocket.broker.clients.session import Channel, ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.lock_table import LockKey, LockTable
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.chores import Chore, Chores
from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import Repeater
from txrocket.wire.bodies import ConsumerData, HeartbeatData, ProducerData
from txrocket.wire.codes import TopicFlag
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import MAX_NAME_LENGTH, RETRY_PREFIX, is_topic_name

_log = Logger()

SCAN_INTERVAL_S: Final = 10
EXPIRY_S: Final = 120
SETTLING_S: Final = 60  # two of the Java client's heartbeats
MAX_GROUPS_A_CONNECTION: Final = 10_000

# In units of about a microsecond. A look at one member or subscription costs one.
COST_A_TURN: Final = 8000
MEMBERSHIP_COST: Final = 20
_CREATION_COST: Final = 100


class Members:
    """The producers and consumers that are online. It is the same under every role."""

    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        groups: Groups,
        locks: LockTable,
        term: CurrentTerm,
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
        self._outside_readers: dict[Channel, str] = {}  # each with the group that it reads for
        self._settled_s = -math.inf
        self._locks = locks
        self._lock_holders: dict[str, dict[str, LockKey]] = {}  # by group and id, with one lock
        self._notices = Notices(clock, self.consumers)
        self._warnings = RepeatedWarnings(clock, _log)
        self._departures = Chores(clock, COST_A_TURN)
        self._scanner = Repeater(
            clock, SCAN_INTERVAL_S, lambda: self._departures.add(self._expire())
        )

    def start(self) -> None:
        self._scanner.start()

    def stop(self) -> None:
        self._scanner.stop()
        self._departures.stop()
        self._notices.stop()
        self._warnings.flush()

    def has_given_up(self, group: str, topic: str) -> bool:
        """Whether the group is online, and reads other topics only."""
        online = self.consumers.get(group)
        return bool(online and online.subscriptions and topic not in online.subscriptions)

    def note_outside_reader(self, session: ClientSession, group: str) -> None:
        """It commits for the group but takes no share. Its channel must be open."""
        session.require_group(group)
        self._outside_readers[session.channel] = group

    def outside_readers(self, group: str) -> list[Channel]:
        return [channel for channel, its in self._outside_readers.items() if its == group]

    async def heartbeat(
        self, session: ClientSession, heartbeat: HeartbeatData, language: str, version: int
    ) -> None:
        """Join the groups that it names, or stay in them.

        The channel must be open at the call. If it closes half-way, the rest is left undone.
        """
        channel, pacer = session.channel, Pacer(self._clock, COST_A_TURN)
        joined = self._joined.setdefault(channel, set())
        for consumer in heartbeat.consumer_data_set or ():
            session.require_group(consumer.group_name)
            for subscription in consumer.subscription_data_set or ():
                session.require_topic(subscription.topic, SUB)
            await pacer.spend(1 + len(consumer.subscription_data_set or ()))
        self._check_groups(heartbeat, joined)
        client = Member(session, heartbeat.client_id, language, version, self._clock.seconds())
        steps = self._enrol(client, heartbeat, joined)
        while channel in self._joined and (cost := next(steps, None)) is not None:
            await pacer.spend(cost)

    def _enrol(self, client: Member, heartbeat: HeartbeatData, joined: set[str]) -> Chore:
        channel = client.channel
        self._forget_client(channel)
        self.clients[client.client_id], self._client_ids[channel] = client, client.client_id
        for producer in heartbeat.producer_data_set or ():
            joined.add(producer.group_name)
            self.producers.setdefault(producer.group_name, {})[channel] = client
            yield 1
        for consumer in heartbeat.consumer_data_set or ():
            joined.add(consumer.group_name)
            subscriptions = {
                wanted.topic: wanted for wanted in consumer.subscription_data_set or ()
            }
            is_new = consumer.group_name not in self._groups.by_name
            self._prepare_group(consumer)
            self._join(consumer, attrs.evolve(client, subscriptions=subscriptions))
            yield MEMBERSHIP_COST + len(subscriptions) + is_new * _CREATION_COST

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
        if (group := self.consumers.get(name)) is None:
            group = self.consumers[name] = ConsumerGroup(consumer)
        before = group.members.get(member.channel)
        if group.put(consumer, member):
            self.notify(name)
        if before is None or before.expressions != member.expressions:
            # One that now comes through masterAddress may still have its direct connection.
            may_be_twice = self.is_settling and self._config.master_address
            twin = None if may_be_twice else group.twin_of(member)
            _warn_of_clashes(self._warnings, name, group, member, twin)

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
        self._outside_readers.pop(channel, None)
        if names := self._joined.pop(channel, None):
            self._departures.add(self._leave_all(names, channel))

    def _leave_all(self, names: set[str], channel: Channel) -> Chore:
        for name in names:
            self._leave_producers(name, channel)
            self._leave_consumers(name, channel)
            yield MEMBERSHIP_COST

    def _expire(self) -> Chore:
        for name in list(self.producers):
            yield from self._expire_among(self.producers.get(name, {}), name, self._leave_producers)
        for name in list(self.consumers):
            if group := self.consumers.get(name):
                yield from self._expire_among(group.members, name, self._leave_consumers)

    def _expire_among(
        self, members: dict[Channel, Member], name: str, leave: Callable[[str, Channel], None]
    ) -> Chore:
        oldest_s = self._clock.seconds() - EXPIRY_S
        for channel in [channel for channel, member in members.items() if member.seen_s < oldest_s]:
            if channel in members and members[channel].seen_s < oldest_s:  # still, after a pause
                leave(name, channel)
            yield MEMBERSHIP_COST
        yield 2 + len(members)

    def _leave_producers(self, name: str, channel: Channel) -> None:
        if self.producers.get(name, {}).pop(channel, None) and not self.producers[name]:
            del self.producers[name]

    def _leave_consumers(self, name: str, channel: Channel) -> None:
        group = self.consumers.get(name)
        if group is None or channel not in group.members:
            return
        group.remove(channel)
        if group.members:
            self.notify(name)
        else:
            del self.consumers[name]

    def notify_all(self) -> None:
        """Have every group share out its queues, and take its locks, from a new master."""
        self._settled_s = self._clock.seconds() + SETTLING_S
        self._lock_holders = {}
        for key, client_id in self._locks.owners.items():
            self._lock_holders.setdefault(key[0], {})[client_id] = key
        for name in list(self.consumers):
            self.notify(name)

    @property
    def is_settling(self) -> bool:
        """Whether the master has just changed, so that heartbeats may not have followed yet."""
        return self._clock.seconds() < self._settled_s

    def notify(self, name: str) -> None:
        """Have the group share out its queues again."""
        settings = self._groups.by_name.get(name)
        if settings and not settings.notify_consumer_ids_changed_enable:
            return
        if self._config.notify_members and name in self.consumers:
            self._notices.group_changed(name)

    def client_ids(self, session: ClientSession, name: str) -> list[str]:
        session.require_group(name)
        group = self.consumers.get(name)
        ids = [member.client_id for member in group.members.values()] if group else []
        if self.is_settling:
            # Left out until its heartbeat, it would stop reading queues that no other can lock.
            holders = self._lock_holders.get(name, {}).items()
            ids += [holder for holder, key in holders if self._locks.owners.get(key) == holder]
        if not ids:
            raise BadRequest(f"group {quoted(name)} has no consumer here")
        # An id that is listed twice would leave the second one's queues to nobody.
        return list(dict.fromkeys(ids))


def _warn_of_clashes(
    warnings: RepeatedWarnings, name: str, group: ConsumerGroup, member: Member, twin: Member | None
) -> None:
    if twin:
        warnings.warn(
            "Group {name} has two clients with one id, {twin} and {member}, so both will read "
            "the same queues; give each its own instanceName",
            name=quoted(name),
            twin=twin,
            member=member,
        )
    if rival := group.rival_of(member):
        warnings.warn(
            "Members of group {name} subscribe differently, so some will miss messages: "
            "{rival} wants {rival_wants}, and {member} wants {wants}",
            name=quoted(name),
            rival=rival,
            rival_wants=_describe_wants(rival, member),
            member=member,
            wants=_describe_wants(member, rival),
        )


def _describe_wants(member: Member, other: Member) -> str:
    differing = sorted(member.wants - other.wants)[:5]
    wants = [f"{quoted(expression)} of {quoted(topic)}" for topic, expression in differing]
    return " and ".join(wants) or "fewer topics"
