"""The figures of a whole cluster at one moment."""

from functools import cached_property, partial

import attrs

from txrocket._errors import Refusal, RocketError
from txrocket.client._deferreds import all_of
from txrocket.ops import overview
from txrocket.ops.coverage import Coverage
from txrocket.ops.operator import Operator, a_few_at_a_time, queue_of
from txrocket.ops.replica_sets import ReplicaSet, sets_of
from txrocket.wire import fastjson, names, requests
from txrocket.wire.bodies import (
    AllProgress,
    BrokerSummary,
    GroupList,
    GroupSummary,
    RateWindows,
    Reading,
    ReadProgress,
    TopicSummary,
    TopicTable,
    is_broadcast,
)
from txrocket.wire.codes import ResponseCode


@attrs.define(slots=False)
class Snapshot:
    at_s: float
    brokers: list[overview.BrokerFacts]
    summaries: dict[str, BrokerSummary]  # by broker name
    sets: list[ReplicaSet] = attrs.Factory(list)

    @cached_property
    def system_topics(self) -> set[str]:
        return names.system_topics({n for f in self.brokers for n in (f.row.broker, f.row.cluster)})

    def is_users(self, topic: str) -> bool:
        of_groups = names.RETRY_PREFIX, names.DEAD_LETTER_PREFIX
        return topic not in self.system_topics and not topic.startswith(of_groups)

    @cached_property
    def topics(self) -> dict[str, list[TopicSummary]]:
        by_name: dict[str, list[TopicSummary]] = {}
        for summary in self.summaries.values():
            for name, topic in summary.topics.items():
                by_name.setdefault(name, []).append(topic)
        return dict(sorted(by_name.items()))

    @cached_property
    def groups(self) -> dict[str, list[Reading]]:
        by_name: dict[str, list[Reading]] = {name: [] for name in self.online}
        for summary in self.summaries.values():
            for reading in summary.readings:
                by_name.setdefault(reading.group, []).append(reading)
        return {
            name: its for name, its in sorted(by_name.items()) if not names.is_system_group(name)
        }

    @cached_property
    def online(self) -> dict[str, GroupSummary]:
        views = [item for summary in self.summaries.values() for item in summary.online.items()]
        return dict(sorted(views, key=lambda view: view[1].members))

    def broadcasts(self, group: str) -> bool:
        return group in self.online and self.online[group].broadcasts

    def backlog(self, group: str, topic: str | None = None) -> int:
        readings = self.groups.get(group, ())
        return sum(each.backlog for each in readings if topic in (None, each.topic))

    @cached_property
    def with_dead_letters(self) -> list[str]:
        """The groups that have a topic of them, even if they have been deleted since."""
        prefix = names.DEAD_LETTER_PREFIX
        return [name.removeprefix(prefix) for name in self.topics if name.startswith(prefix)]

    def dead_letters(self, group: str) -> int:
        """Those that have not been resent."""
        topic, count = names.DEAD_LETTER_PREFIX + group, 0
        for broker, summary in self.summaries.items():
            if its := summary.topics.get(topic):
                marks = dict(self._resendings.get((broker, topic), {}))
                left = min(its.held, marks.pop(names.RESEND_GROUP, its.held))
                count += left - sum(later_count < left for later_count in marks.values())
        return count

    @cached_property
    def _resendings(self) -> dict[tuple[str, str], dict[str, int]]:
        """By broker and topic, the backlog of each group that `ops.dead_letters` keeps there."""
        found: dict[tuple[str, str], dict[str, int]] = {}
        for broker, summary in self.summaries.items():
            for reading in summary.readings:
                if reading.group.startswith(names.RESEND_GROUP):
                    found.setdefault((broker, reading.topic), {})[reading.group] = reading.backlog
        return found


async def take_snapshot(operator: Operator, coverage: Coverage) -> Snapshot:
    """A broker that cannot be asked has its `error` set, and no summary."""
    snapshot = Snapshot(operator.now_s, await overview.brokers(operator, coverage=coverage), {})
    snapshot.sets = await sets_of(operator, snapshot.brokers)
    # Each name's master, or else a slave.
    chosen = {
        facts.row.broker: facts.row for facts in reversed(snapshot.brokers) if not facts.row.error
    }

    async def summarize(row: overview.BrokerRow) -> None:
        try:
            snapshot.summaries[row.broker] = await _summary(operator, row)
        except RocketError as error:
            row.error = str(error)

    await all_of(map(summarize, chosen.values()))
    return snapshot


async def _summary(operator: Operator, row: overview.BrokerRow) -> BrokerSummary:
    summary = BrokerSummary({}, [], {})
    try:
        async for reply in operator.ask_in_pages(row.address, requests.GetSummary()):
            page = fastjson.decode(reply.body, BrokerSummary)
            summary.topics |= page.topics
            summary.readings += page.readings
            summary.online |= page.online
        return summary
    except Refusal as error:
        if error.code != ResponseCode.REQUEST_CODE_NOT_SUPPORTED:
            raise
    return await _Piecemeal(operator, row).summary()


class _Piecemeal:
    """The same from an Apache broker, which takes some requests for each topic and group."""

    def __init__(self, operator: Operator, row: overview.BrokerRow) -> None:
        self._operator = operator
        self._address, self._broker = row.address, row.broker

    async def summary(self) -> BrokerSummary:
        operator = self._operator
        table = await operator.ask(self._address, requests.GetAllTopics(), TopicTable)
        topics = {
            n: TopicSummary(t.read_queue_nums, t.write_queue_nums, t.perm)
            for n, t in table.topics.items()
        }
        await a_few_at_a_time(
            self._fill(n, t) for n, t in topics.items() if n != names.BENCHMARK_TOPIC
        )
        progress = await operator.ask(self._address, requests.GetAllProgress(), AllProgress)
        groups = {group: tables for each in progress.groups for group, tables in each.items()}
        readings = await a_few_at_a_time(
            self._reading(group, table)
            for group, tables in groups.items()
            for table in tables
            if table.offset_table
        )
        dead = [name for name in topics if name.startswith(names.DEAD_LETTER_PREFIX)]
        for its in await a_few_at_a_time(map(self._resendings, dead)):
            readings += [reading for reading in its if reading.group not in groups]
        views = zip(groups, await a_few_at_a_time(map(operator.connections, groups)), strict=True)
        online = {
            group: GroupSummary(len(view.connection_set), is_broadcast(view.message_model))
            for group, view in views
            if view
        }
        return BrokerSummary(topics, readings, online)

    async def _resendings(self, topic: str) -> list[Reading]:
        """Apache lists the progress of groups only if they have settings, and these have none."""
        ask, readings = partial(self._operator.ask, self._address), []
        for group in (await ask(requests.ListReaders(topic), GroupList)).group_list:
            if group.startswith(names.RESEND_GROUP):
                table = (await ask(requests.GetProgress(group, topic), ReadProgress)).offset_table
                backlog = sum(each.broker_offset - each.consumer_offset for each in table.values())
                readings.append(Reading(group, topic, 0, 0, backlog=backlog))
        return readings

    async def _rates(self, subject: str, key: str) -> tuple[float, float]:
        try:
            asked = (
                requests.GetStatistic(f"{subject}_{measure}", key) for measure in ("NUMS", "SIZE")
            )
            count, size = await all_of(
                self._operator.ask(self._address, r, RateWindows) for r in asked
            )
        except Refusal:  # nothing has been counted
            return 0, 0
        return count.stats_minute.tps or 0, size.stats_minute.tps or 0

    async def _fill(self, name: str, topic: TopicSummary) -> None:
        place = self._broker, self._address, name
        ranges = await overview.ranges_on(self._operator, *place, topic.read_queues)
        topic.end = sum(its.max_offset for its in ranges.values())
        topic.held = topic.end - sum(its.min_offset for its in ranges.values())
        if topic.end:
            topic.per_s, topic.bytes_per_s = await self._rates("TOPIC_PUT", name)

    async def _reading(self, group: str, progress: ReadProgress) -> Reading:
        topic, places = (
            queue_of(next(iter(progress.offset_table))).topic,
            progress.offset_table.values(),
        )
        reading = Reading(group, topic, *await self._rates("GROUP_GET", f"{topic}@{group}"))
        reading.committed = sum(place.consumer_offset for place in places)
        reading.backlog = sum(
            max(place.broker_offset - place.consumer_offset, 0) for place in places
        )
        if reading.backlog:
            waits_s = await self._operator.waits_s(group, topic, self._broker)
            reading.oldest_ms = int(max(waits_s.values(), default=0) * 1000)
        return reading
