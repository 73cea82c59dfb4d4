"""The runtime table and the statistics, in the shapes that mqadmin and monitoring tools parse."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Final

from txrocket import __version__
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.core import Core
from txrocket.broker.frontends.remoting.admin.large_body import LargeBody
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.metrics.rates import DAY_S, HOUR_S, MINUTE_S, Rates, Tally
from txrocket.broker.metrics.statistics import LATENCY_BUCKETS_MS
from txrocket.broker.term import CurrentTerm
from txrocket.display.text import in_units
from txrocket.remoting.connection import MAX_OPEN_REQUESTS
from txrocket.runtime.disk import DiskUsage
from txrocket.runtime.slices import next_turn
from txrocket.runtime.timing import now_ms
from txrocket.wire import fastjson, log_stream, requests
from txrocket.wire.bodies import KvTable, RateFigures, RateWindows
from txrocket.wire.codes import VERSION
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, field_texts, response
from txrocket.wire.records import decode_record

# There are no thread pools to queue for, and no buffers between a send and its queue.
_ALWAYS_ZERO: Final = (
    *(f"{pool}ThreadPoolQueueSize" for pool in ("send", "pull", "query")),
    *(f"{pool}ThreadPoolQueueHeadWaitTimeMills" for pool in ("send", "pull", "query")),
    *("EndTransactionQueueSize", "dispatchBehindBytes", "dispatchMaxBuffer"),
    *("pageCacheLockTimeMills", "startAcceptSendRequestTimeStamp"),
)
_CAPACITIES: Final = [
    f"{pool}ThreadPoolQueueCapacity" for pool in ("send", "pull", "query", "EndTransaction")
]
_RATE_WINDOWS_S: Final = 10, 60, 600


class RuntimeInfo:
    def __init__(self, core: Core, term: CurrentTerm) -> None:
        self._machine = core.machine
        self._config = core.config
        self._lookup = core.store.lookup
        self._statistics = core.statistics
        self._summary = core.summary
        self._term = term

    def serve(self, routes: Routes) -> None:
        routes.add_for_admins(requests.GetBrokerStatus, self._table)
        routes.add_for_admins(requests.GetStatistic, self._statistic)
        routes.add(requests.GetSummary, self._summarize)

    async def _summarize(
        self, request: requests.GetSummary, session: ClientSession, _: Command
    ) -> Command:
        summary, next_page = await self._summary.page(session, request.page or 0)
        if request.page is not None or next_page is None:
            return response(fastjson.encode(summary), nextPage=next_page)
        remedy = "use a console of this release, which asks in pages"
        body, comma = LargeBody(self._machine.clock, "the summary", remedy), b""
        topics, online = map(fastjson.encode, (summary.topics, summary.online))
        body.add(b'{"topics":', topics, b',"online":', online, b',"readings":[')
        while True:
            if summary.readings:
                body.add(comma, fastjson.encode(summary.readings)[1:-1])
                comma = b","
            if next_page is None:
                body.add(b"]}")
                return response(body.whole())
            await next_turn(self._machine.clock)
            summary, next_page = await self._summary.page(session, next_page)

    async def _table(self, *_: object) -> Command:
        await self._statistics.catch_up_in_slices()
        table: dict[str, object] = {
            "brokerVersion": VERSION,
            "brokerVersionDesc": "V4_9_7",
            "brokerActive": self._term().takes_writes,
            "txrocketVersion": __version__,
            log_stream.FEATURE: True,
            "bootTimestamp": self._statistics.started_ms,
            "runtime": _uptime(now_ms(self._machine.clock) - self._statistics.started_ms),
            "remainTransientStoreBufferNumbs": 2**31 - 1,  # Apache's figure for having no pool
            **dict.fromkeys(_ALWAYS_ZERO, 0),
            **dict.fromkeys(_CAPACITIES, MAX_OPEN_REQUESTS),
            **self._traffic(),
            **await self._storage(),
        }
        return response(fastjson.encode(KvTable(field_texts(table))))

    def _traffic(self) -> dict[str, object]:
        counts = self._statistics
        stored, pulled = counts.stored.ever, counts.pulled.ever
        buckets = zip(LATENCY_BUCKETS_MS, counts.latency_counts, strict=True)
        return {
            "putTps": _rates(_messages, counts.stored),
            "getTransferedTps": _rates(_messages, counts.pulled),
            "getTransferredTps": _rates(_messages, counts.pulled),  # as 5.x spells it
            "getFoundTps": _rates(_times, counts.pulled),
            "getMissTps": _rates(_times, counts.missed),
            "getTotalTps": _rates(_times, counts.pulled, counts.missed),
            "putMessageTimesTotal": stored.messages,
            "putMessageSizeTotal": stored.size,
            "putMessageAverageSize": stored.size / max(stored.messages, 1),
            "putMessageFailedTimes": counts.failed_sends,
            "putMessageEntireTimeMax": int(counts.slowest_send_ms),
            "getMessageEntireTimeMax": int(counts.slowest_pull_ms),
            "putMessageDistributeTime": "".join(f"[{name}]:{count} " for name, count in buckets),
            "putLatency99": f"{counts.latency_ms(0.99):.2f}",
            "putLatency999": f"{counts.latency_ms(0.999):.2f}",
            "msgPutTotalTodayNow": stored.messages,
            "msgGetTotalTodayNow": pulled.messages,
            "msgPutTotalTodayMorning": counts.at_midnight[0],
            "msgGetTotalTodayMorning": counts.at_midnight[1],
            "msgPutTotalYesterdayMorning": counts.at_midnight_before[0],
            "msgGetTotalYesterdayMorning": counts.at_midnight_before[1],
        }

    async def _storage(self) -> dict[str, object]:
        config, lookup, machine = self._config, self._lookup, self._machine
        log_disk = await machine.readers.run(partial(machine.disk.usage, config.log_folder))
        disk = await machine.readers.run(partial(machine.disk.usage, config.root))
        term = self._term()
        delayed = term.writes().delays.waiting() if term.takes_writes else {}
        first = await lookup.stored_at(lookup.log_start)
        return {
            "commitLogDiskRatio": _ratio(log_disk),
            f"commitLogDiskRatio_{config.log_folder.absolute()}": _ratio(log_disk),
            "consumeQueueDiskRatio": _ratio(disk),
            "commitLogDirCapacity": (
                f"Total : {in_units(sum(disk))}, Free : {in_units(disk.free_bytes)}."
            ),
            "commitLogMinOffset": lookup.log_start,
            "commitLogMaxOffset": lookup.committed_end,
            "remainHowManyDataToFlush": in_units(lookup.unsynced_bytes),
            "earliestMessageTimeStamp": decode_record(first).store_timestamp_ms if first else -1,
            **{
                f"scheduleMessageOffset_{queue_id + 1}": f"{offsets.start},{offsets.stop}"
                for (_, queue_id), offsets in delayed.items()
            },
        }

    async def _statistic(self, request: requests.GetStatistic, *_: object) -> Command:
        counts, name = self._statistics, request.stats_name
        await counts.catch_up_in_slices()
        topic, _at, group = request.stats_key.partition("@")
        series: dict[str, tuple[Rates, Hashable]] = {
            "TOPIC_PUT": (counts.stored, request.stats_key),
            "GROUP_GET": (counts.pulled, (topic, group)),
            "SNDBCK_PUT": (counts.sent_back, (topic, group)),
        }
        if request.stats_key == self._config.cluster:
            series |= {"BROKER_PUT": (counts.stored, None), "BROKER_GET": (counts.pulled, None)}
        subject, _line, measure = name.rpartition("_")
        rates, key = series.get(subject, (None, None))
        if (
            rates is None
            or measure not in ("NUMS", "SIZE")
            or not (key is None or rates.knows(key))
        ):
            raise BadRequest(f"nothing is counted as {quoted(name)} of {quoted(request.stats_key)}")

        def figures(window_s: int) -> RateFigures:
            tally, covered_s = rates.over(window_s, key)
            total = tally.size if measure == "SIZE" else tally.messages
            return RateFigures(total, total / covered_s, total / max(tally.times, 1))

        return response(fastjson.encode(RateWindows(*map(figures, (MINUTE_S, HOUR_S, DAY_S)))))


def _messages(tally: Tally) -> int:
    return tally.messages


def _times(tally: Tally) -> int:
    return tally.times


def _rates(measure: Callable[[Tally], int], *series: Rates) -> str:
    windows = ([rates.recently(seconds) for rates in series] for seconds in _RATE_WINDOWS_S)
    return " ".join(str(sum(measure(t) / span_s for t, span_s in window)) for window in windows)


def _ratio(usage: DiskUsage) -> float:
    return usage.percent / 100


def _uptime(elapsed_ms: int) -> str:
    minutes, seconds = divmod(elapsed_ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    return f"[ {hours // 24} days, {hours % 24} hours, {minutes} minutes, {seconds} seconds ]"
