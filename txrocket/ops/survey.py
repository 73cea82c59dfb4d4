"""All that the doctor looks at, gathered in one go."""

from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Final

import msgspec

from txrocket._errors import RocketError
from txrocket._values import Queue
from txrocket.client._admin import Lag
from txrocket.client._deferreds import all_of
from txrocket.ops import overview
from txrocket.ops.coverage import Coverage
from txrocket.ops.operator import Operator, a_few_at_a_time, queue_of
from txrocket.ops.replica_sets import ReplicaSet, sets_of
from txrocket.wire import names, requests
from txrocket.wire.bodies import ClusterInfo, GroupConnections, TopicConfig, TopicList

RECENT_S: Final = 300
EXPIRING_SHARE: Final = 0.8
_MEMBER_PATIENCE_S: Final = 3
_OLD_CONNECTION_S: Final = 150  # a route lasts 30 s, and a silent member 120 s


class NameServerView(msgspec.Struct):
    address: str
    error: str | None = None
    listed: frozenset[str] = frozenset()  # brokers and topics, in words


class MemberView(msgspec.Struct):
    client_id: str
    queues: list[Queue]
    expressions: dict[str, str]


class GroupView(msgspec.Struct):
    name: str
    lags: dict[Queue, Lag]
    online: GroupConnections | None
    members: list[MemberView] = []  # those that answered
    waits_s: dict[Queue, float] = {}
    recent_retries: int = 0
    recent_messages: int = 0
    silent: list[str] = []  # the ids of members that gave no answer in time


class Survey(msgspec.Struct):
    name_servers: list[NameServerView]
    brokers: list[overview.BrokerFacts] = []
    topics: dict[str, dict[str, TopicConfig]] = {}
    groups: list[GroupView] = []
    failure: str | None = None  # what kept topics and groups from being looked at
    sets: list[ReplicaSet] = []
    has_double_connections: bool = False


async def take_survey(operator: Operator, coverage: Coverage | None = None) -> Survey:
    coverage = coverage or await operator.call_roll()
    views = (_name_server(operator, *each) for each in coverage.name_servers.items())
    survey = Survey(await all_of(views))
    if all(view.error for view in survey.name_servers):
        return survey
    survey.brokers = await overview.brokers(operator, coverage=coverage)
    survey.sets = await sets_of(operator, survey.brokers)
    survey.has_double_connections = any(_is_new_proxied(f, operator.now_s) for f in survey.brokers)
    try:
        survey.topics, positions = await operator.topic_settings(), await operator.positions()
        aged = {f.row.broker for f in survey.brokers if _may_expire_soon(f, operator.now_s)}
        listed = [name for name in await operator.groups() if not names.is_system_group(name)]
        survey.groups = await a_few_at_a_time(
            _group(operator, n, positions.get(n, {}), aged) for n in listed
        )
    except RocketError as error:
        survey.failure = str(error)
    return survey


async def _name_server(operator: Operator, address: str, problem: str | None) -> NameServerView:
    if problem:
        return NameServerView(address, problem)
    try:
        cluster = await operator.ask(address, requests.GetClusterInfo(), ClusterInfo, timeout_s=3)
        topics = await operator.ask(address, requests.ListTopics(), TopicList)
    except RocketError as error:
        return NameServerView(address, str(error))
    brokers = {
        # By port, as `txrocket up` gives each client the host by which it came.
        f"broker {name} id {broker_id} on port {its_address.rpartition(':')[2]}"
        for name, data in cluster.broker_addr_table.items()
        for broker_id, its_address in data.broker_addrs.items()
    }
    return NameServerView(
        address, None, frozenset(brokers | {f"topic {t}" for t in topics.topic_list})
    )


def _is_new_proxied(facts: overview.BrokerFacts, now_s: float) -> bool:
    """Clients reach a new master through the proxy, and it still has their direct connections."""
    began_s = facts.replica.epoch_began_ms / 1000 if facts.replica else 0
    return bool(facts.settings.get("masterAddress")) and now_s - began_s < _OLD_CONNECTION_S


def _may_expire_soon(facts: overview.BrokerFacts, now_s: float) -> bool:
    """If even its first message is young, no backlog's age has to be asked."""
    age_s = now_s - int(facts.status.get("earliestMessageTimeStamp", 0)) / 1000
    return age_s > int(facts.settings.get("fileReservedTime", 0)) * 3600 * EXPIRING_SHARE


async def _group(
    operator: Operator, name: str, lags: dict[Queue, Lag], aged: set[str]
) -> GroupView:
    view = GroupView(name, lags, await operator.connections(name))
    client_ids = {each.client_id for each in view.online.connection_set} if view.online else set()
    if len(client_ids) > 1:
        view.members, view.silent = await ask_members(
            operator, name, client_ids, _MEMBER_PATIENCE_S
        )
    for topic, broker in {(queue.topic, queue.broker) for queue, lag in lags.items() if lag.unread}:
        if broker in aged:
            view.waits_s |= await operator.waits_s(name, topic, broker)
    retry_queues = [
        q for q, lag in lags.items() if lag.end and q.topic == names.RETRY_PREFIX + name
    ]
    view.recent_retries = await _count_recent(operator, retry_queues, lags)
    if view.recent_retries:
        others = [queue for queue, lag in lags.items() if lag.end and queue not in retry_queues]
        view.recent_messages = await _count_recent(operator, others, lags)
    return view


async def ask_members(
    operator: Operator, group: str, client_ids: Iterable[str], patience_s: float
) -> tuple[list[MemberView], list[str]]:
    """What the members say of themselves, and who is silent. A gRPC client is in neither list."""

    async def ask(client_id: str) -> list[MemberView]:
        if (status := await operator.member_status(group, client_id)) is None:
            return []
        expressions = {each.topic: each.sub_string or "*" for each in status.subscription_set}
        return [MemberView(client_id, list(map(queue_of, status.mq_table)), expressions)]

    asked = sorted(set(client_ids))
    answers = await all_of(operator.briefly(patience_s, ask(each)) for each in asked)
    silent = [each for each, answer in zip(asked, answers, strict=True) if answer is None]
    return [view for answer in answers for view in answer or ()], silent


async def _count_recent(operator: Operator, queues: list[Queue], lags: dict[Queue, Lag]) -> int:
    since = datetime.fromtimestamp(operator.now_s - RECENT_S, timezone.utc)
    starts = await a_few_at_a_time(operator.offset_at(queue, since) for queue in queues)
    return sum(max(lags[queue].end - start, 0) for queue, start in zip(queues, starts, strict=True))
