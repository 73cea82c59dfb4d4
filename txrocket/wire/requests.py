"""Each request, declared once for both ends: its code and the fields of its header."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

import msgspec
from msgspec import field

from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command, field_texts
from txrocket.wire.names import MAX_NAME_LENGTH, TEMPLATE_TOPIC

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class Request(msgspec.Struct, rename="camel", gc=False):
    code: ClassVar[int]
    # Stand-ins for the fields that we write as Apache wants them, but can do without.
    UNREAD: ClassVar[Mapping[str, str]] = {}

    def command(self, body: bytes = b"") -> Command:
        return Command(self.code, field_texts(msgspec.to_builtins(self)), body)


_R = TypeVar("_R", bound=Request)


def read_request(command: Command, kind: type[_R]) -> _R:
    try:
        return msgspec.convert(command.fields, kind, strict=False)
    except msgspec.ValidationError:
        return _read_leniently(command, kind)


def _read_leniently(command: Command, kind: type[_R]) -> _R:
    # To Apache an empty number or flag is an absent one.
    texts = {each.encode_name for each in msgspec.structs.fields(kind) if _is_text(each.type)}
    given = {name: text for name, text in command.fields.items() if text or name in texts}
    try:
        return msgspec.convert({**kind.UNREAD, **given}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"bad header in request {command.code}: {error}") from None


def _is_text(annotation: object) -> bool:
    return annotation is str or any(map(_is_text, get_args(annotation)))


def refuse_if(is_asked: object, name: str, feature: str) -> None:
    """For a field of 5.x that would change what a request means."""
    if is_asked:
        raise ValueError(f"{name} asks for {feature}, which txrocket does not have")


def read_requests(commands: list[Command], kind: type[_R]) -> list[_R] | None:
    """None if any header is bad."""
    try:
        headers = [command.fields for command in commands]
        requests: list[_R] = msgspec.convert(headers, _list_of(kind), strict=False)
    except msgspec.ValidationError:
        return None
    return requests


@cache
def _list_of(kind: Any) -> Any:
    return list[kind]


# To a name server


class GetKvConfig(Request):
    code = 101
    namespace: Name
    key: Name


class PutKvConfig(GetKvConfig):
    code = 100
    value: Annotated[str, msgspec.Meta(max_length=65536)]


class DeleteKvConfig(GetKvConfig):
    code = 102


class GetKvNamespace(Request):
    code = 219
    namespace: str


class AboutBroker(Request):
    cluster_name: Name
    broker_name: Name
    broker_id: Int64
    broker_addr: Name


class RegisterBroker(AboutBroker):
    code = 103
    ha_server_addr: Name = ""
    compressed: bool = False
    body_crc32: int = 0
    # txrocket's own fields. The answer has the `highestEpoch` that is registered under this name.
    epoch: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    route_addr: Name | None = None  # for routes to give in place of a master's own address
    grpc_addr: Name | None = None
    # From 5.x. Such a broker also expects to be forgotten after its own heartbeatTimeoutMillis.
    enable_acting_master: bool | None = None

    def __post_init__(self) -> None:
        refuse_if(self.enable_acting_master, "enableActingMaster", "slaves that act as masters")


class UnregisterBroker(AboutBroker):
    code = 104
    UNREAD: ClassVar = {"clusterName": "", "brokerName": "", "brokerId": "0"}


class QueryDataVersion(AboutBroker):
    code = 322
    UNREAD: ClassVar = UnregisterBroker.UNREAD


class GetRoute(Request):
    code = 105
    topic: str
    accept_standard_json_only: bool = False
    # txrocket's own field: a look-up that must not make `txrocket up` create the topic.
    only_existing: bool = False
    with_grpc: bool = False  # also ours: the answer then says where each broker serves gRPC


class GetClusterInfo(Request):
    code = 106
    with_missing: bool | None = None  # txrocket's own field


class ForgetBroker(Request):
    """txrocket's own: stop listing the brokers of a name as missing."""

    code = 9015
    broker_name: str


class WipeWritePerm(Request):
    code = 205
    broker_name: str


class AddWritePerm(WipeWritePerm):
    code = 327


class DeleteRoute(Request):
    code = 216
    topic: str
    cluster_name: str | None = None


class ListTopics(Request):
    code = 206


class ListClusterTopics(Request):
    code = 224
    cluster: str


class ListClusterNames(Request):
    code = 304


class ListUnitTopics(Request):
    code = 311


class ListUnitSubTopics(Request):
    code = 312


class ListUnitSubOnlyTopics(Request):
    code = 313


class GetNamesrvConfig(Request):
    code = 319


class UpdateNamesrvConfig(Request):
    code = 318


# To a broker: messages


class Send(Request):
    code = 10
    producer_group: str
    topic: str
    queue_id: Int32
    default_topic: str = TEMPLATE_TOPIC
    default_topic_queue_nums: Int32 = 4
    sys_flag: Int32 = 0
    born_timestamp: Int64 = 0
    flag: Int32 = 0
    properties: str = ""
    reconsume_times: Int32 = 0
    unit_mode: bool = False
    max_reconsume_times: Int32 | None = None
    batch: bool = False  # this makes a batch, whatever the code


class SendV2(Send):
    """A send with one-letter field names."""

    code = 310
    producer_group: str = field(name="a")
    topic: str = field(name="b")
    queue_id: Int32 = field(name="e")
    default_topic: str = field(name="c", default=TEMPLATE_TOPIC)
    default_topic_queue_nums: Int32 = field(name="d", default=4)
    sys_flag: Int32 = field(name="f", default=0)
    born_timestamp: Int64 = field(name="g", default=0)
    flag: Int32 = field(name="h", default=0)
    properties: str = field(name="i", default="")
    reconsume_times: Int32 = field(name="j", default=0)
    unit_mode: bool = field(name="k", default=False)
    max_reconsume_times: Int32 | None = field(name="l", default=None)
    batch: bool = field(name="m", default=False)

    @staticmethod
    def varying_fields(sys_flag: int, born_timestamp: int, properties: str) -> dict[str, str]:
        """Those in which two sends to one queue differ."""
        return {"f": str(sys_flag), "g": str(born_timestamp), "i": properties}


class SendBatch(SendV2):
    code = 320


class SendReply(Send):
    code = 324


class SendReplyV2(SendV2):
    code = 325


class SendBack(Request):
    code = 36
    offset: Int64
    group: str
    delay_level: Int32 = 0
    unit_mode: bool = False
    max_reconsume_times: Int32 | None = None
    origin_msg_id: str | None = None
    origin_topic: str | None = None  # Apache 5 fails without it
    # txrocket's own fields: the wait, in place of a level's, and the reason for a dead letter.
    delay_ms: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    failure: str | None = None


class EndTransaction(Request):
    code = 37
    producer_group: str
    tran_state_table_offset: Int64
    commit_log_offset: Int64
    commit_or_rollback: Int32
    msg_id: str | None = None
    from_transaction_check: bool = False
    # txrocket's own field: a half message that is not there is an `outcome`, not a refusal.
    with_outcome: bool | None = None


class ResumeCheck(Request):
    code = 323
    msg_id: str


class RecallMessage(Request):
    code = 370
    topic: str
    recall_handle: str


class ListTimers(Request):
    """txrocket's own, as is `CancelTimer`."""

    code = 9001
    topic: str | None = None
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    max_num: Count = 32
    # With this they come in order of due time, from that time and `offset` on.
    due_from_ms: Int64 | None = None
    key: str | None = None  # or an id; only in that order


class CancelTimer(Request):
    code = 9002
    topic: str
    msg_id: str


class GetSummary(Request):
    """txrocket's own, as is `ListTransactions`."""

    code = 9003
    page: Count | None = None  # 0, or an answer's `nextPage`. Without it all comes at once


class ListTransactions(Request):
    code = 9004
    max_num: Count = 32


class QueryByKey(Request):
    code = 12
    topic: str
    key: str
    max_num: Int32 = 32
    begin_timestamp: Int64 = 0
    end_timestamp: Int64 = 2**63 - 1
    is_unique_key: bool = field(name="_UNIQUE_KEY_QUERY", default=False)
    index_type: str | None = None  # from 5.x, as is the next: K for keys, or U for unique keys
    last_key: str | None = None
    before: Int64 | None = None  # txrocket's own field: only those below this log offset

    def __post_init__(self) -> None:
        refuse_if(self.index_type not in (None, "", "K", "U"), "indexType", "an index of tags")
        refuse_if(self.last_key, "lastKey", "key queries in pages")


class _OfWholeTopic(Request, kw_only=True):
    lite_topic: str | None = None  # from 5.x

    def __post_init__(self) -> None:
        if self.lite_topic:  # looked at first, as every pull and ack comes by here
            refuse_if(self.lite_topic, "liteTopic", "lite topics")


class AboutQueue(_OfWholeTopic):
    topic: str
    queue_id: Int32

    @property
    def key(self) -> tuple[str, int]:
        return self.topic, self.queue_id


class Pull(AboutQueue):
    code = 11
    consumer_group: str
    queue_offset: Int64
    max_msg_nums: Int32 = 32
    sys_flag: Int32 = 0
    commit_offset: Int64 = 0
    suspend_timeout_millis: Int64 = 0
    subscription: str = ""
    sub_version: int = 0
    expression_type: str = "TAG"
    max_msg_bytes: int | None = None  # from 5.x clients
    request_source: int | None = None  # from 5.x proxies
    # txrocket's own field: a log offset at which `queue_offset` was good, or -1 to be told one. If
    # the topic has been deleted since, the answer has `topicIsNew` and leads to the queue's start.
    known_at: Int64 | None = None


class LitePull(Pull):
    code = 361


class ViewMessage(Request):
    code = 33
    offset: Int64
    # txrocket's own field, for slaves: even a record that no queue has any more.
    as_stored: bool = False


# To a broker: offsets


class _AboutOffset(AboutQueue, kw_only=True):
    set_zero_if_not_found: bool | None = None  # from 5.x: if false, only a stored offset will do


class QueryOffset(_AboutOffset):
    code = 14
    consumer_group: str


class CommitOffset(QueryOffset):
    code = 15
    commit_offset: Int64
    known_at: Int64 | None = None  # as in a pull; a commit for a deleted topic gets code 21


class SearchOffset(AboutQueue):
    code = 29
    timestamp: Int64
    # From 5.x. UPPER asks for the last message up to that time, not the first from it on.
    boundary_type: Literal["LOWER", "UPPER", "lower", "upper"] | None = None


class GetMaxOffset(AboutQueue):
    code = 30


class GetMinOffset(AboutQueue):
    code = 31


class GetEarliestTime(AboutQueue):
    code = 32


class GetAllOffsets(Request):
    """Both fields are txrocket's own, for slaves. The answer names its `nextPage` and `stamp`."""

    code = 43
    page: Count | None = None
    since: str | None = None  # an earlier answer's stamp, so that only changes need to come


class GetDelayOffsets(Request):
    code = 45


class GetProgress(Request):
    code = 208
    consumer_group: str
    topic: str | None = None
    topic_list: str | None = None  # from 5.x, in place of `topic`: names joined by ";"


class ResetOffsets(Request):
    code = 222
    topic: str
    group: str
    timestamp: Int64
    is_force: bool = False
    # From 5.x, whose tools always give the first. Either is -1 if it is not meant.
    queue_id: Int32 | None = None
    offset: Int64 | None = None


class ListGroupsTopics(Request):
    code = 343
    group: str


class GetSubscription(Request):
    code = 345
    group: str
    topic: str


# To a broker: clients and groups


class Heartbeat(Request):
    code = 34
    # txrocket's own field: a group that it reads for without being a member, to be told of resets.
    reads_for: Name | None = None


class UnregisterClient(Request):
    code = 35
    client_id: str = field(name="clientID", default="")
    producer_group: str | None = None
    consumer_group: str | None = None


class ListMembers(Request):
    code = 38
    consumer_group: str


class GetConnections(Request):
    code = 203
    consumer_group: str


class LockQueues(Request):
    code = 41


class UnlockQueues(Request):
    code = 42


class CheckSubscription(Request):
    code = 46


class UpdateGroup(Request):
    code = 200


class UpdateGroups(Request):
    code = 225


class GetGroupConfig(Request):
    code = 352
    group: str


class GetAllGroups(Request):
    code = 201
    unless_version: str | None = None  # as in GetAllTopics


class DeleteGroup(Request):
    code = 207
    group_name: str
    remove_offset: bool = False
    clean_offset: bool = False  # the same, as 5.x spells it


# To a broker: topics and settings


class UpdateTopic(Request):
    code = 17
    topic: str
    read_queue_nums: Count
    write_queue_nums: Count
    perm: Annotated[int, msgspec.Meta(ge=0, le=15)] = 6
    topic_filter_type: Literal["SINGLE_TAG", "MULTI_TAG"] = "SINGLE_TAG"
    topic_sys_flag: Int32 = 0
    order: bool = False
    default_topic: str = TEMPLATE_TOPIC  # unused, but Apache complains without it
    attributes: str | None = None  # edits, from 5.x


class UpdateTopics(Request):
    code = 18


class GetTopicConfig(Request):
    code = 351
    topic: str


class DeleteTopic(Request):
    code = 215
    topic: str


class GetAllTopics(Request):
    code = 21
    # txrocket's own field, for slaves: the answer is empty if this is still its `version`.
    unless_version: str | None = None


class GetTopicStats(Request):
    code = 202
    topic: str


class ListSystemTopics(Request):
    code = 305


class GetBrokerConfig(Request):
    code = 26


class UpdateBrokerConfig(Request):
    code = 25


# To a broker: status and upkeep


class GetBrokerStatus(Request):
    code = 28


class GetStatistic(Request):
    code = 315
    stats_name: str
    stats_key: str


class GetAllProgress(Request):
    code = 317
    is_order: bool = False
    # txrocket's own field. The time of each queue's last read message may take a read of the disk.
    without_times: bool = False
    # Also ours: 0, or an answer's `nextPage`. The answer is then a `ProgressPage`, and says `page`.
    page: Count | None = None


class ListReaders(Request):
    code = 300
    topic: str


class GetTimeSpans(Request):
    code = 303
    topic: str
    group: str


class GetCorrections(Request):
    code = 308
    topic: str
    compare_group: str
    filter_groups: str = ""


class CloneOffsets(Request):
    code = 314
    src_group: str
    dest_group: str
    topic: str = ""
    offline: bool = False


class GetMemberOffsets(Request):
    code = 223
    topic: str
    group: str
    client_addr: str = ""  # a client's id


class GetProducers(Request):
    code = 204
    producer_group: str


class GetAllProducers(Request):
    code = 328


class GetQueueEntries(AboutQueue):
    code = 321
    index: Int64
    count: Count = 10
    consumer_group: str = ""


class CleanExpiredQueues(Request):
    code = 306


class CleanUnusedTopics(Request):
    code = 316


class DeleteExpiredLog(Request):
    code = 329


# To a broker: replica sets. All are txrocket's own.


class GetReplicaStatus(Request):
    code = 9005


class HandOver(Request):
    """To a master. The answer names the new `master`."""

    code = 9006
    to: Name | None = None


class TakeOver(Request):
    code = 9007
    force: bool = False


class Follow(Request):
    """This and the next three make a log stream."""

    code = 9008
    address: Name
    member_id: Name = ""  # none for a static slave
    set_id: Name = ""
    epoch: Int64 = 0


class GetLocks(Request):
    """The empty page that ends them may say by which `logEnd` the notes state all of the tables."""

    code = 9009
    first: Count


class TakeProgress(Request):
    code = 9010


class TakeNews(Request):
    code = 9011


# To a broker: access control


class DeleteAccount(Request):
    code = 51
    access_key: Name


class UpdateAccount(DeleteAccount):
    code = 50
    secret_key: Name | None = None
    white_remote_address: str | None = None
    admin: bool | None = None
    default_topic_perm: str | None = None
    default_group_perm: str | None = None
    topic_perms: str | None = None
    group_perms: str | None = None


class GetAclVersion(Request):
    code = 52


class UpdateTrustedAddresses(Request):
    code = 53
    global_white_addrs: str = ""
    acl_file_full_path: str = ""


class GetAcl(Request):
    code = 54


# From a broker to a client


class MembersChanged(Request):
    code = 40
    consumer_group: str


class MasterMoved(Request):
    """txrocket's own: this broker is no longer the master, and waits for the client to leave."""

    code = 9012


class CheckTransaction(Request):
    code = 39
    tran_state_table_offset: Int64
    commit_log_offset: Int64
    msg_id: str = ""
    transaction_id: str = ""
    offset_msg_id: str = ""


class MoveOffsets(ResetOffsets):
    code = 220
    UNREAD: ClassVar = {"topic": "", "group": "", "timestamp": "0"}


class ReportOffsets(Request):
    code = 221
    topic: str
    group: str = ""


class AboutConsumer(Request):
    """These come from an operator, and the broker passes them on."""

    consumer_group: str = ""
    client_id: str = ""


class ReportStatus(AboutConsumer):
    code = 307
    jstack_enable: bool = False


class ConsumeDirectly(AboutConsumer):
    code = 309
    msg_id: str = ""
    broker_name: str = ""


class PushReply(Send):
    code = 326
    born_host: str = ""
    store_host: str = ""
    store_timestamp: Int64 = 0
