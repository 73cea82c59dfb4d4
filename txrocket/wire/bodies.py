"""The JSON bodies of requests and responses. Several are also the shape of a file in a store."""

from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import UNSET, UnsetType, field

from txrocket.wire.attributes import MESSAGE_TYPE
from txrocket.wire.codes import Perm
from txrocket.wire.requests import Int32, Int64, Name


class Body(msgspec.Struct, rename="camel"):
    pass


class DataVersion(msgspec.Struct, frozen=True):
    """Names one state of a table, so that a peer can tell whether it has changed."""

    counter: int = 0
    timestamp: int = 0


class MessageQueue(msgspec.Struct, rename="camel", frozen=True):
    broker_name: Name
    queue_id: Int32
    topic: Name


# Topics and routes


class TopicConfig(Body):
    topic_name: str
    read_queue_nums: int = 16
    write_queue_nums: int = 16
    perm: int = Perm.READ_WRITE
    topic_filter_type: str = "SINGLE_TAG"
    topic_sys_flag: int = 0
    order: bool = False
    attributes: dict[str, str] | UnsetType = UNSET  # from 5.x

    @property
    def message_type(self) -> str | None:
        """NORMAL, FIFO, DELAY or TRANSACTION, if gRPC producers may send only that type."""
        named = (self.attributes or {}).get(MESSAGE_TYPE)
        return None if named in ("MIXED", "UNSPECIFIED") else named


class TopicTable(Body):
    topics: dict[str, TopicConfig] = field(name="topicConfigTable")
    data_version: DataVersion = DataVersion()


class TopicChanges(Body):
    """The keys of their attributes are edits, such as "+message.type"."""

    topics: list[TopicConfig] = field(name="topicConfigList")


class Registration(Body):
    table: TopicTable = field(name="topicConfigSerializeWrapper")
    filter_server_list: list[str] = []


class BrokerData(Body):
    broker_addrs: dict[int, str]
    broker_name: str
    cluster: str


class QueueData(Body):
    broker_name: str
    perm: int
    read_queue_nums: int
    write_queue_nums: int
    topic_sys_flag: int = 0


class Route(Body, omit_defaults=True):
    broker_datas: list[BrokerData]
    filter_server_table: dict[str, list[str]]
    queue_datas: list[QueueData]
    order_topic_conf: str | None = None
    # txrocket's own field, given only on request: by broker name, with the master's first.
    grpc_addrs: dict[str, list[str]] = {}


class MissingBroker(Body, omit_defaults=True):
    cluster: str
    name: str
    id: int
    address: str
    since_ms: int
    is_forgotten: bool = False  # as an operator has said that it is retired


class ClusterInfo(Body, omit_defaults=True):
    broker_addr_table: dict[str, BrokerData]
    cluster_addr_table: dict[str, list[str]]
    # txrocket's own field: by broker name, the addresses of live masters that are not routed to.
    rival_masters: dict[str, list[str]] = {}
    missing_brokers: list[MissingBroker] = []  # also our own, and only if asked for


class TopicList(Body, omit_defaults=True):
    topic_list: list[str]
    broker_addr: str | None = None


class KvTable(Body):
    table: dict[str, str]


class KvConfig(Body):
    config_table: dict[str, dict[str, str]]


# Clients and groups


class Subscription(Body):
    topic: str
    sub_string: str | None = "*"
    sub_version: int = 0
    expression_type: str | None = "TAG"
    tags_set: list[str] | None = []
    code_set: list[int] | None = []
    class_filter_mode: bool = False


class SubscriptionCheck(Body):
    subscription_data: Subscription | None = None
    client_id: str | None = None
    group: str | None = None


class ConsumerData(Body):
    group_name: str
    # Most clients name these three; the C++ client numbers them.
    consume_type: str | int = "CONSUME_PASSIVELY"
    message_model: str | int = "CLUSTERING"
    consume_from_where: str | int | None = "CONSUME_FROM_LAST_OFFSET"
    subscription_data_set: list[Subscription] | None = []
    unit_mode: bool = False

    @property
    def broadcasts(self) -> bool:
        return is_broadcast(self.message_model)


def is_broadcast(message_model: str | int | None) -> bool:
    return message_model in ("BROADCASTING", "BroadCasting", 0)


class ProducerData(Body):
    group_name: str


class HeartbeatData(Body):
    client_id: str = field(name="clientID")
    consumer_data_set: list[ConsumerData] | None = []
    producer_data_set: list[ProducerData] | None = []
    # From 5.x, to a broker that had offered it: the subscriptions are left out, as unchanged.
    without_sub: bool | UnsetType = UNSET


class Farewell(Body):
    """The .NET client names the groups that it leaves in the body, and not in the header."""

    producer_group: str | None = None
    consumer_group: str | None = None


class ClientConnection(Body):
    client_addr: str
    client_id: str
    language: str = "OTHER"
    version: int = 0
    sdk: str | UnsetType = UNSET  # txrocket's own field, for a gRPC client

    @property
    def kind(self) -> str:
        """For people to read."""
        return f"{self.language} ({self.sdk})" if self.sdk else self.language


class GroupConnections(Body):
    connection_set: list[ClientConnection]
    consume_from_where: str | int | None = None
    consume_type: str | int | None = None
    message_model: str | int | None = None
    subscription_table: dict[str, Subscription] = {}


class ConsumeFigures(Body):
    consume_failed_msgs: int = 0


class MemberStatus(Body):
    """What a consumer says of itself."""

    subscription_set: list[Subscription] = []
    mq_table: dict[str, Any] = {}
    status_table: dict[str, ConsumeFigures] = {}  # by topic


class GroupList(Body):
    group_list: list[str]


class MemberList(Body):
    consumer_id_list: list[str]


class QueuesToLock(Body):
    consumer_group: Name
    client_id: Name
    mq_set: list[MessageQueue]


class LockedQueues(Body):
    queues: list[MessageQueue] = field(name="lockOKMQSet")


_DelayMs = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_MOST_DOUBLINGS: Final = 32  # after which Apache's delays grow no further


class ListedDelays(Body):
    next: Annotated[list[_DelayMs], msgspec.Meta(max_length=1024)] = []


class GrowingDelays(Body):
    initial: _DelayMs = 5000
    max: _DelayMs = 2 * 3600 * 1000
    multiplier: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)] = 2

    def listed(self) -> list[int]:
        steps = range(_MOST_DOUBLINGS + 1)
        return list(dict.fromkeys(min(self.initial * self.multiplier**n, self.max) for n in steps))


class RetryPolicy(Body):
    type: Literal["CUSTOMIZED", "EXPONENTIAL"] = "CUSTOMIZED"
    customized_retry_policy: ListedDelays | UnsetType = UNSET
    exponential_retry_policy: GrowingDelays | UnsetType = UNSET


class GroupConfig(Body):
    group_name: str
    consume_enable: bool = True
    consume_from_min_enable: bool = True
    consume_broadcast_enable: bool = True
    retry_queue_nums: Int32 = 1
    retry_max_times: Int32 = 16
    broker_id: Int64 = 0
    which_broker_when_consume_slowly: Int64 = 1
    notify_consumer_ids_changed_enable: bool = True
    consume_message_orderly: bool = False  # from 5.x: its gRPC consumers get messages in order
    group_retry_policy: RetryPolicy | UnsetType = UNSET  # from 5.x, as is the next
    consume_timeout_minute: Int32 | UnsetType = UNSET  # only kept, as on Apache

    @property
    def retry_delays_ms(self) -> list[int] | None:
        """What its gRPC push consumers wait before each retry, if not the usual times.

        The last delay also applies to all later retries.
        """
        policy = self.group_retry_policy or RetryPolicy()
        if policy.type == "EXPONENTIAL":
            growing = policy.exponential_retry_policy
            return growing.listed() if growing else None
        return (policy.customized_retry_policy or ListedDelays()).next or None

    def keeping(self, before: "GroupConfig", fifo: bool | None) -> "GroupConfig":
        """With the 5.x settings of `before` where a change, as a 4.x tool's, names none."""
        return msgspec.structs.replace(
            self,
            consume_message_orderly=before.consume_message_orderly if fifo is None else fifo,
            group_retry_policy=self.group_retry_policy or before.group_retry_policy,
            consume_timeout_minute=self.consume_timeout_minute or before.consume_timeout_minute,
        )


class GroupChange(GroupConfig):
    consume_message_orderly: bool | None = None  # type: ignore[assignment]
    attributes: dict[str, str | None] | None = None

    @property
    def settings(self) -> GroupConfig:
        given = {name: getattr(self, name) for name in GroupConfig.__struct_fields__}
        return GroupConfig(
            **given | {"consume_message_orderly": bool(self.consume_message_orderly)}
        )


class GroupChanges(Body):
    groups: list[GroupChange] = field(name="groupConfigList")


class GroupTable(Body):
    groups: dict[str, GroupConfig] = field(name="subscriptionGroupTable")
    data_version: DataVersion = DataVersion()


class AccountConfig(Body, forbid_unknown_fields=True, omit_defaults=True):
    """As in an ACL file, where any value may be left empty."""

    access_key: str | None = None
    secret_key: str | None = None
    white_remote_address: str | None = None
    admin: bool | None = None
    default_topic_perm: str | None = None
    default_group_perm: str | None = None
    topic_perms: list[str | None] | None = None
    group_perms: list[str | None] | None = None


# Offsets


class ConsumerOffsets(Body):
    offset_table: dict[str, dict[int, int]]  # "topic@group", then queue id


class DelayOffsets(Body):
    offset_table: dict[int, int]  # by level


class QueueProgress(Body, omit_defaults=True):
    """For a group that pops, `consumer_offset` is a count of what is finished and not a place."""

    broker_offset: int
    consumer_offset: int
    last_timestamp: int
    # These two only while messages are in flight. The second is txrocket's own.
    pull_offset: int | None = None
    oldest_offset: int | None = None


class ConsumeStats(Body):
    offset_table: dict[MessageQueue, QueueProgress]
    consume_tps: float = 0.0


class ReadProgress(Body):
    """`ConsumeStats` as it is read, with each queue as the text of its JSON."""

    offset_table: dict[str, QueueProgress]


class AllProgress(Body):
    groups: list[dict[str, list[ReadProgress]]] = field(name="consumeStatsList")


class TopicProgress(Body, gc=False, omit_defaults=True):
    """Of one topic by one group. The lists go by queue id."""

    group: str
    topic: str
    committed: list[int]
    ends: list[int]
    # By queue id: the count of messages in flight, if any, and the offset of the oldest.
    in_flight: dict[int, tuple[int, int]] = {}


class ProgressPage(Body):
    """txrocket's own, brief form of a part of `AllProgress`."""

    broker_name: str
    topics: list[TopicProgress]


class TimeSpan(Body):
    message_queue: MessageQueue
    min_time_stamp: int
    max_time_stamp: int
    consume_time_stamp: int
    delay_time: int


class TimeSpans(Body):
    spans: list[TimeSpan] = field(name="consumeTimeSpanSet")


class RateFigures(Body):
    sum: int
    tps: float
    avgpt: float


class RateWindows(Body):
    stats_minute: RateFigures
    stats_hour: RateFigures
    stats_day: RateFigures


class QueueRange(Body):
    last_update_timestamp: int
    max_offset: int
    min_offset: int


class ReadRanges(Body):
    offset_table: dict[str, QueueRange]


class QueueTable(Body):
    """Something about each queue. Its keys are objects, so it takes `encode_bare`."""

    offset_table: dict[MessageQueue, Any]


class QueueOffset(Body):
    broker_name: str
    offset: int
    queue_id: int
    topic: str


class OffsetList(Body):
    """A `QueueTable` of offsets for the C++ client, which reads only standard JSON."""

    offset_table: list[QueueOffset]


# txrocket's own summary of a broker. Rates are over a minute.


class TopicSummary(Body):
    read_queues: int
    write_queues: int
    perm: int
    per_s: float = 0
    bytes_per_s: float = 0
    end: int = 0  # of all its queues together
    held: int = 0


class Reading(Body):
    """Of one topic by one group."""

    group: str
    topic: str
    per_s: float
    bytes_per_s: float
    committed: int = 0
    backlog: int = 0
    oldest_ms: int = 0
    in_flight: int = 0


class GroupSummary(Body):
    members: int
    broadcasts: bool


class BrokerSummary(Body):
    topics: dict[str, TopicSummary]
    readings: list[Reading]
    online: dict[str, GroupSummary]
