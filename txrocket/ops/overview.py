"""Brokers, topics and groups as rows."""

import re
from collections import Counter
from datetime import datetime, timezone
from typing import Final

import msgspec

from txrocket._errors import RocketError
from txrocket._values import Queue
from txrocket.client._deferreds import all_of
from txrocket.ops.coverage import PATIENCE_S, Coverage, KnownBroker
from txrocket.ops.operator import Operator, a_few_at_a_time, joined_types
from txrocket.runtime.timing import from_epoch_ms
from txrocket.wire import log_stream, names, requests
from txrocket.wire.bodies import QueueRange
from txrocket.wire.codes import Perm
from txrocket.wire.replica_status import ReplicaStatus

_ROWS_A_TURN: Final = 4000
_PATIENCE_S: Final = 10
# One that routes leave out is most likely dead, and a console asks at every refresh.
UNLISTED_PATIENCE_S: Final = 1


class BrokerRow(msgspec.Struct):
    cluster: str
    broker: str
    id: int
    address: str
    role: str | None = None
    version: str | None = None
    in_per_s: float | None = None
    out_per_s: float | None = None
    disk_percent: int | None = None
    log_end: int | None = None
    error: str | None = None
    rival_masters: list[str] | None = None  # live masters of its name, which routes leave out
    missing_since: datetime | None = None  # from the name servers


class BrokerFacts(msgspec.Struct):
    row: BrokerRow
    settings: dict[str, str] = {}
    status: dict[str, str] = {}
    free_bytes: float = float("inf")
    replica: ReplicaStatus | None = None  # Apache's brokers and txrocket 0.1 tell none


async def brokers(
    operator: Operator, patience_s: float = _PATIENCE_S, coverage: Coverage | None = None
) -> list[BrokerFacts]:
    """All that are known. One that is missing or cannot be asked has its `error` set."""
    coverage = coverage or await operator.call_roll(min(patience_s, PATIENCE_S))
    coverage.require_name_server()

    async def of(known: KnownBroker) -> BrokerFacts:
        row = BrokerRow(known.cluster, known.name, known.id, known.address, error=known.problem)
        if known.missing_since_ms:
            row.missing_since = from_epoch_ms(known.missing_since_ms)
        elif known.id == names.MASTER_ID:
            row.rival_masters = coverage.rival_masters.get(known.name)
        return BrokerFacts(row) if row.error else await facts_of(operator, row, patience_s)

    facts = await all_of(map(of, coverage.brokers))
    await all_of(_pardon_former_masters(operator, each) for each in facts)
    return facts


async def _pardon_former_masters(operator: Operator, master: BrokerFacts) -> None:
    """One that was paused or cut off stays registered a while, but can acknowledge nothing."""
    row, status = master.row, master.replica
    if row.rival_masters and status and status.is_elected:
        members = {member.address for member in status.members}
        rows = [BrokerRow(row.cluster, row.broker, row.id, at) for at in row.rival_masters]
        rivals = await all_of(facts_of(operator, each, UNLISTED_PATIENCE_S) for each in rows)

        def is_member(rival: BrokerFacts) -> bool:
            if rival.replica:
                return rival.replica.set_id == status.set_id
            return rival.row.error is not None and rival.row.address in members

        row.rival_masters = [each.row.address for each in rivals if not is_member(each)] or None


async def facts_of(operator: Operator, row: BrokerRow, patience_s: float) -> BrokerFacts:
    if facts := await operator.briefly(patience_s, _ask_for_facts(operator, row)):
        return facts
    row.error = f"{row.address} does not answer within {patience_s:g} s"
    return BrokerFacts(row)


async def _ask_for_facts(operator: Operator, row: BrokerRow) -> BrokerFacts:
    replica = None
    try:
        status, settings = await operator.status(row.address), await operator.settings(row.address)
        if log_stream.FEATURE in status:
            replica = await operator.ask(row.address, requests.GetReplicaStatus(), ReplicaStatus)
    except RocketError as error:
        row.error = str(error)
        return BrokerFacts(row)
    own_version = status.get("txrocketVersion")
    apaches_version = status.get("brokerVersionDesc", "").lstrip("V").replace("_", ".")
    row.version = f"txrocket {own_version}" if own_version else f"Apache {apaches_version}"
    # An elected member ignores its brokerRole.
    is_elected = replica and replica.is_elected
    row.role = replica.role.upper() if replica and is_elected else settings.get("brokerRole")
    out_key = "getTransferedTps" if "getTransferedTps" in status else "getTransferredTps"  # 5.x
    row.in_per_s, row.out_per_s = (_first_number(status, key) for key in ("putTps", out_key))
    row.disk_percent = round(_first_number(status, "commitLogDiskRatio") * 100)
    row.log_end = int(status.get("commitLogMaxOffset", 0))
    free = re.search(r"Free : ([\d.]+) ([BKMGTPE])", status.get("commitLogDirCapacity", ""))
    free_bytes = float(free[1]) * 1024 ** "BKMGTPE".index(free[2]) if free else float("inf")
    return BrokerFacts(row, settings, status, free_bytes, replica)


def _first_number(status: dict[str, str], key: str) -> float:
    """Apache leaves a rate blank until it has measured it."""
    return float(status.get(key, "").partition(" ")[0] or 0)


class TopicRow(msgspec.Struct):
    topic: str
    read_queues: int
    write_queues: int
    permission: str
    brokers: list[str]
    message_type: str | None = None


async def topics(operator: Operator, with_system: bool = False) -> list[TopicRow]:
    hidden = set() if with_system else await operator.system_topics()
    prefixes = () if with_system else (names.RETRY_PREFIX, names.DEAD_LETTER_PREFIX)
    return [
        TopicRow(
            name,
            sum(each.read_queue_nums for each in settings.values()),
            sum(each.write_queue_nums for each in settings.values()),
            "/".join(sorted({permission_letters(each.perm) for each in settings.values()})),
            list(settings),
            joined_types({each.message_type for each in settings.values()}),
        )
        for name, settings in (await operator.topic_settings()).items()
        if name not in hidden and not name.startswith(prefixes)
    ]


def permission_letters(perm: int) -> str:
    return ("r" if perm & Perm.READ else "-") + ("w" if perm & Perm.WRITE else "-")


class QueueRow(msgspec.Struct):
    broker: str
    queue_id: int
    first: int
    end: int
    messages: int
    last_stored_at: datetime | None


async def ranges_on(
    operator: Operator, broker: str, address: str, topic: str, queue_count: int
) -> dict[Queue, QueueRange]:
    """Of at least its first `queue_count` queues, as Apache leaves out those that are only read."""
    ranges = await operator.queue_ranges(address, topic)
    for queue in (Queue(topic, broker, n) for n in range(len(ranges), queue_count)):
        first, end = await all_of(operator.offset_at(queue, at) for at in ("first", "last"))
        ranges[queue] = QueueRange(0, end, first)
    return ranges


async def queues(operator: Operator, topic: str) -> list[QueueRow]:
    counts = Counter(queue.broker for queue in await operator.queues(topic))
    answers = await all_of(
        ranges_on(operator, broker, address, topic, counts[broker])
        for broker, address in (await operator.addresses()).items()
        if broker in counts
    )
    ranges = {queue: its for answer in answers for queue, its in answer.items()}
    rows, pacer = [], operator.pacer(_ROWS_A_TURN)
    for queue in sorted(ranges):
        rows.append(_queue_row(queue, ranges[queue]))
        await pacer.spend()
    return rows


def _queue_row(queue: Queue, its: QueueRange) -> QueueRow:
    last_s, count = its.last_update_timestamp / 1000, its.max_offset - its.min_offset
    last = datetime.fromtimestamp(last_s, timezone.utc) if last_s > 0 else None
    return QueueRow(queue.broker, queue.id, its.min_offset, its.max_offset, count, last)


class GroupRow(msgspec.Struct):
    group: str
    members: int
    backlog: int
    topics: list[str]
    fifo: bool = False


async def groups(operator: Operator) -> list[GroupRow]:
    settings = await operator.group_settings()
    listed = [name for name in settings if not names.is_system_group(name)]
    positions = await operator.positions()
    rows = []
    for name, online in zip(
        listed, await a_few_at_a_time(map(operator.connections, listed)), strict=True
    ):
        backlogs: Counter[str] = Counter(
            dict.fromkeys(online.subscription_table if online else (), 0)
        )
        for queue, position in positions.get(name, {}).items():
            backlogs[queue.topic] += position.unread
        read = sorted(topic for topic in backlogs if not topic.startswith(names.RETRY_PREFIX))
        members = len(online.connection_set) if online else 0
        fifo = any(each.consume_message_orderly for each in settings[name].values())
        rows.append(GroupRow(name, members, backlogs.total(), read, fifo))
    return rows


class GroupSettingsRow(msgspec.Struct):
    broker: str
    enabled: bool
    fifo: bool
    max_retries: int
    retry_delays_ms: list[int] | None


async def group_settings(operator: Operator, group: str) -> list[GroupSettingsRow]:
    return [
        GroupSettingsRow(
            broker,
            its.consume_enable,
            its.consume_message_orderly,
            its.retry_max_times,
            its.retry_delays_ms,
        )
        for broker, its in (await operator.group_settings()).get(group, {}).items()
    ]
