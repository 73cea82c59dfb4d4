"""`/metrics`, with the names and labels of rocketmq-exporter, so that its dashboards work."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, Final

from prometheus_client.core import GaugeMetricFamily
from twisted.internet.defer import Deferred

from txrocket.client._deferreds import all_of
from txrocket.console.visit import Download, Visit
from txrocket.hosting.monitor import METRICS_TYPE, exposition
from txrocket.ops.operator import Operator
from txrocket.ops.overview import BrokerFacts
from txrocket.ops.replica_sets import ReplicaSet
from txrocket.ops.snapshot import Snapshot
from txrocket.runtime.slices import Pacer
from txrocket.wire.names import DEAD_LETTER_PREFIX, RETRY_PREFIX

# A consumer that is stuck must not hold up the scrape.
_MEMBER_PATIENCE_S: Final = 0.5
SAMPLES_A_TURN: Final = 500
_QUESTION_COST: Final = 10  # in samples

_OF_TOPIC = "cluster broker topic"
_OF_READING = "cluster broker topic group"
_OF_GROUP = "group topic countOfOnlineConsumers msgModel"
_OF_BROKER = "cluster brokerIP broker"
_OF_SET = "cluster broker"
_OF_RUNTIME = "cluster brokerIP brokerHost des boottime broker_version"
_BUCKETS: Final = """
    0ms 0to10ms 10to50ms 50to100ms 100to200ms 200to500ms 500to1s 1to2s 2to3s 3to4s 4to5s 5to10s
    10stomore
"""
_RUNTIME_KEYS: Final = {
    "commitlog_disk_ratio": "commitLogDiskRatio",
    "msg_put_total_today_now": "msgPutTotalTodayNow",
    "msg_gettotal_today_now": "msgGetTotalTodayNow",
    "commitlog_maxoffset": "commitLogMaxOffset",
    "commitlog_minoffset": "commitLogMinOffset",
}
GAUGES: Final = {
    "producer_offset": (_OF_TOPIC, "Messages ever stored in a topic."),
    "producer_tps": (_OF_TOPIC, "Messages stored a second, over a minute."),
    "producer_message_size": (_OF_TOPIC, "Bytes stored a second, over a minute."),
    "topic_retry_offset": (_OF_TOPIC, "Messages ever stored in a retry topic."),
    "topic_dlq_offset": ("cluster broker group", "Dead letters ever stored for a group."),
    "consumer_offset": (_OF_READING, "Messages that a group has committed."),
    "consumer_inflight_messages": (_OF_READING, "Messages popped and not yet acknowledged."),
    "consumer_tps": (_OF_READING, "Messages pulled a second, over a minute."),
    "consumer_message_size": (_OF_READING, "Bytes pulled a second, over a minute."),
    "group_get_latency_by_storetime": (_OF_READING, "Age of the oldest unread message, in ms."),
    "group_diff": (_OF_GROUP, "Messages that a group has not committed."),
    "group_retrydiff": (_OF_GROUP, "Retries that a group has not committed."),
    "group_dlqdiff": (_OF_GROUP, "Dead letters that have not been resent."),
    "client_consume_fail_msg_count": (
        "clientAddr clientId group topic",
        "As a consumer reports it.",
    ),
    "broker_tps": (_OF_BROKER, "Messages stored a second."),
    "broker_qps": (_OF_BROKER, "Messages pulled a second."),
    "broker_up": (_OF_BROKER, "Whether a known broker is registered and answered this scrape."),
    **{
        f"brokeruntime_{name}": (_OF_RUNTIME, f"The broker's {key}.")
        for name, key in _RUNTIME_KEYS.items()
    },
    **{
        f"brokeruntime_pmdt_{name}": (_OF_RUNTIME, "The last minute's sends that took this long.")
        for name in _BUCKETS.split()
    },
    "replicaset_serving": (_OF_SET, "Whether a master of that name takes sends."),
    "replicaset_rival_masters": (_OF_SET, "Live masters of that name that routes leave out."),
    "replicaset_epoch": (_OF_SET, "It grows with each election or promotion."),
    "replicaset_members": (_OF_SET, "Known members, up or not."),
    "replicaset_in_sync": (_OF_SET, "Members of an elected set that answer and are in sync."),
    "replicaset_min_in_sync": (_OF_SET, "Its minInSyncReplicas."),
    "replicaset_etcd_up": (_OF_SET, "Whether etcd answers every member that could be asked."),
    "replica_in_sync": (_OF_BROKER, "Whether a member answers and is in sync."),
    "replica_lag_bytes": (_OF_BROKER, "How far a member is behind its master."),
}


class _Gauges(dict[str, list[tuple[object, ...]]]):
    """Each gauge's samples: a value, and then the labels."""

    def add(self, name: str, *sample: object) -> None:
        self.setdefault(name, []).append(sample)

    async def as_text(self, pacer: Pacer) -> AsyncIterator[bytes]:
        for name, samples in self.items():
            for start in range(0, len(samples), SAMPLES_A_TURN):
                text = _exposition_of(name, some := samples[start : start + SAMPLES_A_TURN])
                # The lines HELP and TYPE may come only once.
                yield text.split(b"\n", 2)[2] if start else text
                await pacer.spend(len(some))


def _exposition_of(name: str, samples: list[tuple[Any, ...]]) -> bytes:
    label_names, text = GAUGES[name]
    family = GaugeMetricFamily(f"rocketmq_{name}", text, labels=label_names.split())
    for value, *labels in samples:
        family.add_metric(list(map(str, labels)), value)
    return exposition([family])


async def scrape(visit: Visit) -> Download:
    visit.watch.snapshot.forget()
    snapshot, gauges = await visit.snapshot(), _Gauges()
    pacer = visit.operator.pacer(SAMPLES_A_TURN)
    for facts in snapshot.brokers:
        _add_broker(gauges, facts)
    for found in snapshot.sets:
        _add_set(gauges, found)
    await _add_topics_and_readings(gauges, snapshot, pacer)
    await _add_groups(gauges, snapshot, pacer)
    questions = []
    for group in [group for group in snapshot.groups if group in snapshot.online]:
        questions.append(Deferred.fromCoroutine(_add_failures(gauges, visit.operator, group)))
        await pacer.spend(_QUESTION_COST)
    await all_of(questions)
    return Download(METRICS_TYPE, None, gauges.as_text(pacer))


def _add_broker(gauges: _Gauges, facts: BrokerFacts) -> None:
    row, status = facts.row, facts.status
    gauges.add("broker_up", row.error is None, row.cluster, row.address, row.broker)
    if not status:
        return
    gauges.add("broker_tps", row.in_per_s or 0, row.cluster, row.address, row.broker)
    gauges.add("broker_qps", row.out_per_s or 0, row.cluster, row.address, row.broker)
    about = (status.get(key, "") for key in ("brokerVersionDesc", "bootTimestamp", "brokerVersion"))
    labels = row.cluster, row.address, "", *about
    for name, key in _RUNTIME_KEYS.items():
        gauges.add(f"brokeruntime_{name}", float(status.get(key, "nan")), *labels)
    counts = [
        bucket.partition(":")[2] for bucket in status.get("putMessageDistributeTime", "").split()
    ]
    for name, count in zip(_BUCKETS.split(), filter(None, counts), strict=False):
        gauges.add(f"brokeruntime_pmdt_{name}", int(count), *labels)


def _add_set(gauges: _Gauges, found: ReplicaSet) -> None:
    where, view = (found.cluster, found.name), found.view
    gauges.add("replicaset_serving", found.is_serving, *where)
    gauges.add("replicaset_rival_masters", len(found.rivals), *where)
    gauges.add("replicaset_members", len(found.members), *where)
    if view:
        gauges.add("replicaset_epoch", view.epoch, *where)
    if view and view.is_elected:
        gauges.add("replicaset_in_sync", found.in_sync_count, *where)
        gauges.add("replicaset_min_in_sync", view.min_in_sync, *where)
        gauges.add("replicaset_etcd_up", not found.etcd_problems, *where)
    for row in (member.row for member in found.members):
        labels = found.cluster, row.address, found.name
        if row.in_sync is not None:
            gauges.add("replica_in_sync", row.in_sync and row.role != "unreachable", *labels)
        if row.lag_bytes is not None:
            gauges.add("replica_lag_bytes", row.lag_bytes, *labels)


async def _add_topics_and_readings(gauges: _Gauges, snapshot: Snapshot, pacer: Pacer) -> None:
    clusters = {facts.row.broker: facts.row.cluster for facts in snapshot.brokers}
    for broker, summary in snapshot.summaries.items():
        where = clusters[broker], broker
        for name, topic in summary.topics.items():
            if name.startswith(RETRY_PREFIX):
                gauges.add("topic_retry_offset", topic.end, *where, name)
            elif name.startswith(DEAD_LETTER_PREFIX):
                gauges.add(
                    "topic_dlq_offset", topic.end, *where, name.removeprefix(DEAD_LETTER_PREFIX)
                )
            else:
                gauges.add("producer_offset", topic.end, *where, name)
                gauges.add("producer_tps", topic.per_s, *where, name)
                gauges.add("producer_message_size", topic.bytes_per_s, *where, name)
            await pacer.spend()
        for reading in summary.readings:
            await pacer.spend()
            if reading.group in snapshot.groups:
                labels = *where, reading.topic, reading.group
                gauges.add("consumer_offset", reading.committed, *labels)
                gauges.add("consumer_inflight_messages", reading.in_flight, *labels)
                gauges.add("consumer_tps", reading.per_s, *labels)
                gauges.add("consumer_message_size", reading.bytes_per_s, *labels)
                gauges.add("group_get_latency_by_storetime", reading.oldest_ms, *labels)


async def _add_groups(gauges: _Gauges, snapshot: Snapshot, pacer: Pacer) -> None:
    for group, readings in snapshot.groups.items():
        online = snapshot.online.get(group)
        # The model is the place of its name in Java's enumeration.
        state = (online.members, int(not online.broadcasts)) if online else (0, 1)
        backlogs: Counter[str] = Counter()
        for reading in readings:
            backlogs[reading.topic] += reading.backlog
        for topic, backlog in backlogs.items():
            name = "group_retrydiff" if topic.startswith(RETRY_PREFIX) else "group_diff"
            gauges.add(name, backlog, group, topic, *state)
        if (topic := DEAD_LETTER_PREFIX + group) in snapshot.topics:
            gauges.add("group_dlqdiff", snapshot.dead_letters(group), group, topic, *state)
        await pacer.spend(1 + len(readings))


async def _add_failures(gauges: _Gauges, operator: Operator, group: str) -> None:
    async def ask(client_id: str, address: str) -> None:
        status = await operator.member_status(group, client_id)
        for topic, figures in status.status_table.items() if status else ():
            count = figures.consume_failed_msgs
            gauges.add("client_consume_fail_msg_count", count, address, client_id, group, topic)

    async def ask_all() -> None:
        online = await operator.connections(group)
        members = (
            {each.client_id: each.client_addr for each in online.connection_set} if online else {}
        )
        await all_of(ask(*member) for member in members.items())

    await operator.briefly(_MEMBER_PATIENCE_S, ask_all())
