"""Many topics, groups and offsets, and questions about all of them."""

import json
import subprocess
import time
from collections.abc import Callable, Iterable
from http import HTTPStatus
from itertools import islice

from benchmarks import usage
from benchmarks.overload.trial import Trial
from tests.support.broker import pull_request, send_request
from tests.support.console import fetch
from tests.support.live import PATIENCE_S, TXROCKET, LiveClient
from txrocket.broker.metrics.rates import SLOT_S
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import ConsumerOffsets, TopicTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command

_AT_ONCE = 2000  # more than one read of the broker's takes
_QUEUES = 100


def _call_many(client: LiveClient, asked: Iterable[requests.Request]) -> list[Command]:
    replies, remaining = [], iter(asked)
    while some := [(request, b"x") for request in islice(remaining, _AT_ONCE)]:
        replies += client.call_all(some)
    return replies


def _all_succeed(client: LiveClient, asked: Iterable[requests.Request]) -> bool:
    return all(reply.code == ResponseCode.SUCCESS for reply in _call_many(client, asked))


def _start_with_offsets(trial: Trial, table: dict[str, dict[int, int]], queues: int) -> LiveClient:
    """Each queue of Orders has one message. The file is quicker to make than so many commits."""
    broker = trial.start_broker()
    client = broker.connect()
    client.create_topic("Orders", queues)
    _call_many(client, (send_request(queue=queue) for queue in range(queues)))
    broker.stop()
    path = broker.store / "config" / "consumerOffset.json"
    path.write_bytes(fastjson.encode(ConsumerOffsets(table)))
    trial.start_again()
    return broker.connect()


def _start_with_groups(trial: Trial, count: int) -> LiveClient:
    offsets = dict.fromkeys(range(_QUEUES), 0)
    return _start_with_offsets(trial, {f"Orders@group-{n}": offsets for n in range(count)}, _QUEUES)


def _visit(trial: Trial, path: str) -> str:
    page = fetch(trial.broker.console.rstrip("/") + path)
    trial.expect(page.status == HTTPStatus.OK, f"{path} has status {page.status}")
    return page.text


def _cpu_s(trial: Trial, work: Callable[[], object]) -> float:
    before_s = usage.cpu_s(trial.broker.process)
    work()
    return usage.cpu_s(trial.broker.process) - before_s


def one_offset_moves(trial: Trial) -> None:
    """The offsets are saved, and copied as a slave copies them, after each move."""
    count = trial.scaled(200_000)
    client = _start_with_offsets(trial, {f"Orders@group-{n}": {0: 0} for n in range(count)}, 1)
    file = trial.broker.store / "config" / "consumerOffset.json"
    with trial.measured():
        pages = [client.ok(requests.GetAllOffsets(0))]
        while page := pages[-1].fields.get("nextPage"):
            pages.append(client.ok(requests.GetAllOffsets(int(page))))
        stamp = pages[0].fields["stamp"]
        for number in range(2):
            client.commit(1, group=f"group-{number}")
            time.sleep(5.5)
            changes = client.ok(requests.GetAllOffsets(0, stamp))
            stamp, moved = changes.fields["stamp"], b'"Orders@group-%d":{0:1}' % number
            trial.expect(moved in file.read_bytes(), "the move was not saved")
            trial.expect(moved in changes.body, "a slave would not hear of the move")
            trial.expect(len(changes.body) < 4096, "a slave gets much that has not changed")
    copied = sum(page.body.count(b"Orders@") for page in pages)
    trial.expect(copied == count, f"a slave would get {copied} offsets of {count}")


def progress_of_all_groups(trial: Trial) -> None:
    count = trial.scaled(1000)
    client = _start_with_groups(trial, count)
    _visit(trial, "/topics")  # the first visit imports the console
    with trial.measured():
        whole = client.ok(requests.GetAllProgress()).body
        metrics = _visit(trial, "/metrics")
        _visit(trial, "/")
        _visit(trial, "/findings")
    trial.expect(whole.endswith(b'"totalDiff":%d}' % (count * _QUEUES)), "317 has a wrong total")
    trial.expect(metrics.count("\nrocketmq_group_diff{") == count, "/metrics lacks groups")


def progress_beyond_a_frame(trial: Trial) -> None:
    count = trial.scaled(1700)
    client = _start_with_groups(trial, count)
    command = [TXROCKET, "lag", "--json", "--totals", "-n", trial.broker.namesrv]
    with trial.measured():
        whole = client.call(requests.GetAllProgress())
        lag = subprocess.run(command, capture_output=True, check=False, timeout=PATIENCE_S)
    is_clear = whole.code == ResponseCode.SUCCESS or "txrocket lag" in whole.remark
    trial.expect(is_clear, f"317 without pages says {whole.remark}")
    groups = {row["group"] for row in json.loads(lag.stdout or "[]")}
    trial.expect(len(groups) == count, f"txrocket lag shows {len(groups)} groups: {lag.stderr!r}")


def topic_of_many_queues(trial: Trial) -> None:
    count = trial.scaled(65_536)
    client = trial.start_broker().connect()
    client.create_topic("Orders", count)
    client.commit(0)
    with trial.measured():
        for request in (requests.GetTopicStats("Orders"), requests.GetProgress("billing")):
            shown = client.ok(request).body.count(b'"queueId"')
            trial.expect(shown == count, f"request {request.code} shows {shown} queues")
        client.ok(requests.GetTimeSpans("Orders", "billing"))
        client.ok(requests.GetSummary())


def rates_of_many_readers(trial: Trial) -> None:
    """Each pair of topic and group has counts of its own, which are gathered every 10 s."""
    client = trial.start_broker().connect()
    topics = [f"topic-{number}" for number in range(200)]
    _call_many(client, (send_request(topic) for topic in topics))
    groups = [f"group-{number}" for number in range(trial.scaled(1000))]
    with trial.measured():
        pulls = (pull_request(topic, group=group) for group in groups for topic in topics)
        trial.expect(_all_succeed(client, pulls), "a pull failed")
        time.sleep(SLOT_S + 1)
        pulled = client.json(requests.GetBrokerStatus())["table"]["msgGetTotalTodayNow"]
    trial.expect(int(pulled) == len(groups) * len(topics), f"{pulled} pulls were counted")


def topics_created_by_sends(trial: Trial) -> None:
    count = trial.scaled(10_000)
    client = trial.start_broker().connect()
    names = [f"topic-{number}" for number in range(count)]
    with trial.measured():
        sends = (send_request(name, default_topic_queue_nums=3) for name in names)
        trial.expect(_all_succeed(client, sends), "a send failed")
    trial.broker.kill()
    trial.start_again()
    topics = trial.broker.connect().json(requests.GetAllTopics(), TopicTable).topics
    is_kept = all(name in topics and topics[name].write_queue_nums == 3 for name in names)
    trial.expect(is_kept, "a topic lost its settings in a kill")


def cost_of_a_topic(trial: Trial) -> None:
    """One at a time, among few and among many, in CPU time."""
    client = trial.start_broker().connect()
    ways = {"UpdateTopic": client.create_topic, "a send": lambda name: client.send(topic=name)}
    names = (f"topic-{number}" for number in range(10**6))
    timed = 500

    def costs_us() -> list[float]:
        return [
            _cpu_s(trial, lambda way=way: list(map(way, islice(names, timed)))) / timed * 1e6
            for way in ways.values()
        ]

    with trial.measured():
        among_few = costs_us()
        others = islice(names, trial.scaled(10_000))
        _call_many(client, (requests.UpdateTopic(name, 4, 4) for name in others))
        among_many = costs_us()
    for way, few_us, many_us in zip(ways, among_few, among_many, strict=True):
        trial.remarks.append(f"by {way} {few_us:.0f} µs, then {many_us:.0f}")
        trial.expect(many_us < 1.5 * few_us, f"a topic by {way} costs more among many")


CASES = [
    one_offset_moves,
    progress_of_all_groups,
    progress_beyond_a_frame,
    topic_of_many_queues,
    rates_of_many_readers,
    topics_created_by_sends,
    cost_of_a_topic,
]
