"""Many members, locks, timers and transactions at once, and a slow consumer."""

import multiprocessing
import random
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from benchmarks import usage
from benchmarks.overload.trial import Trial
from tests.support.broker import send_request
from tests.support.live import LiveClient, wait_until
from txrocket import blocking
from txrocket.broker.clients.notices import LONGEST_WAIT_S, SMALL_GROUP
from txrocket.client.consuming.read_ahead import DEFAULT_TOTAL_BYTES
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    ConsumerData,
    HeartbeatData,
    LockedQueues,
    MemberList,
    MessageQueue,
    QueuesToLock,
    Subscription,
)
from txrocket.wire.codes import ResponseCode
from txrocket.wire.names import UNDECIDED_TOPIC

TOPIC = "Orders"
_MIB = 1024 * 1024
_MOST_NOTICES_A_MEMBER = 5
# How much more timers may cost in random order. Two runs of one order differ by up to half.
_MOST_COST_OF_DISORDER = 2
_MOST_LOG_BYTES = 10_000

Send = tuple[requests.Request, bytes]


def _heartbeat(client_id: str, groups: list[str], version: int = 1) -> Send:
    wanted = [Subscription(TOPIC, "*", version)]
    consumers = [ConsumerData(group, subscription_data_set=wanted) for group in groups]
    return requests.Heartbeat(), fastjson.encode(HeartbeatData(client_id, consumers))


def _member_count(client: LiveClient, group: str) -> int:
    reply = client.call(requests.ListMembers(group))
    is_online = reply.code == ResponseCode.SUCCESS
    return len(fastjson.decode(reply.body, MemberList).consumer_id_list) if is_online else 0


def _send_all(client: LiveClient, count: int, send: Callable[[int], Send], at_once: int) -> None:
    for first in range(0, count, at_once):
        replies = client.call_all([send(n) for n in range(first, min(first + at_once, count))])
        if any(reply.code != ResponseCode.SUCCESS for reply in replies):
            raise RuntimeError("the broker refused sends")


def members_at_once(trial: Trial) -> None:
    broker, count = trial.start_broker(), trial.scaled(500)
    asker, members = broker.connect(), [broker.connect() for _ in range(count)]
    with trial.measured():
        for number, member in enumerate(members):
            member.begin_all([_heartbeat(f"c{number}", ["billing"], number)])
        wait_until(lambda: _member_count(asker, "billing") == count)
        time.sleep(LONGEST_WAIT_S + 0.2)
        notices = [member.count_requests(requests.MembersChanged.code) for member in members]
        for member in members:
            member.close()
        wait_until(lambda: _member_count(asker, "billing") == 0)
    trial.remarks.append(f"{sum(notices):,} notices")
    trial.expect(min(notices) > 0, "a member was not told")
    most = _MOST_NOTICES_A_MEMBER * count + SMALL_GROUP**2
    trial.expect(sum(notices) <= most, "notices were not gathered")


def heartbeat_of_many_groups(trial: Trial) -> None:
    broker = trial.start_broker()
    groups = [f"group-{number}" for number in range(trial.scaled(10_000))]
    asker, member, heartbeat = broker.connect(), broker.connect(), _heartbeat("c1", groups)
    sample = groups[:: len(groups) // 20]
    for _ in range(2):  # the first creates the groups, and the second renews them
        with trial.measured():
            member.ok(*heartbeat)
    trial.expect(all(_member_count(asker, group) for group in sample), "a group was not joined")
    with trial.measured():
        member.close()
        wait_until(lambda: not any(_member_count(asker, group) for group in sample))
    waits = [f"{part.longest_wait_ms:.0f}" for part in trial.measurements]
    trial.remarks.append("waits of {} ms to create, {} to renew, {} to leave".format(*waits))


def many_locks(trial: Trial) -> None:
    client, count = trial.start_broker().connect(), trial.scaled(100_000)
    queues = [MessageQueue("broker-a", n % 100, f"topic-{n // 100}") for n in range(count)]
    ours, theirs = (fastjson.encode(QueuesToLock("billing", name, queues)) for name in ("a", "b"))
    with trial.measured():
        replies = [client.ok(requests.LockQueues(), body) for body in (ours, ours, theirs)]
        client.ok(requests.UnlockQueues(), ours)
        replies.append(client.ok(requests.LockQueues(), theirs))
    granted = [len(fastjson.decode(reply.body, LockedQueues).queues) for reply in replies]
    trial.expect(granted == [count, count, 0, count], f"the locks granted were {granted}")


def _timer_cost_us(trial: Trial, topic: str, waits_ms: list[int]) -> float:
    client, count = trial.broker.connect(), len(waits_ms)
    client.create_topic(topic)
    first_due_s = time.time() + 2 + count / 10_000

    def send(number: int) -> Send:
        due_ms = str(int(first_due_s * 1000) + waits_ms[number])
        return send_request(topic, 0, {"TIMER_DELIVER_MS": due_ms}), b"%d" % waits_ms[number]

    _send_all(client, count, send, 500)
    trial.expect(client.offsets(topic) == (0, 0), "the timers fell due before all were sent")
    time.sleep(max(first_due_s - time.time() - 1, 0))
    with trial.measured():
        wait_until(lambda: client.offsets(topic)[1] >= count)
    trial.expect(list(map(int, client.bodies(topic))) == sorted(waits_ms), "out of order")
    return trial.measurements[-1].cpu_s / count * 1e6


def timers_in_random_order(trial: Trial) -> None:
    trial.start_broker()
    count = trial.scaled(200_000)
    waits_ms = [number * 1000 // count for number in range(count)]
    sorted_us = _timer_cost_us(trial, "Sorted", waits_ms)
    random.Random(1).shuffle(waits_ms)
    shuffled_us = _timer_cost_us(trial, "Shuffled", waits_ms)
    trial.remarks.append(f"{shuffled_us:.0f} µs a timer, and {sorted_us:.0f} in order")
    trial.expect(shuffled_us < _MOST_COST_OF_DISORDER * sorted_us, "the order matters")


def transactions_given_up(trial: Trial) -> None:
    keys = {"transactionCheckMax": 0, "transactionTimeOut": 0, "transactionCheckInterval": 1000}
    broker, count = trial.start_broker(**keys), trial.scaled(100_000)
    client = broker.connect()
    half = send_request(TOPIC, 0, {"TRAN_MSG": "true", "PGROUP": "shop"}, sys_flag=4), b"half"
    with trial.measured():
        _send_all(client, count, lambda _: half, 100)
        wait_until(lambda: client.offsets(UNDECIDED_TOPIC)[1] == count)
    broker.stop()
    log = broker.log.read_text()
    trial.remarks.append(f"{len(log):,} bytes of log")
    trial.expect(len(log) < _MOST_LOG_BYTES, "the warnings were repeated")
    trial.expect("more warnings" in log, "the warnings were not counted")


def _consume_slowly(namesrv: str, queue_count: int) -> tuple[float, int]:
    """The most MiB by which this process grew, and how many queues the handler saw."""
    seen = set()

    def handle(message: object) -> None:
        seen.add(message.queue)
        time.sleep(0.2)

    def size_mib() -> float:
        return usage.proc_mib("/proc/self/status", "RssAnon")

    sizes_mib = [size_mib()]
    with blocking.PushConsumer(namesrv, "billing", {TOPIC: "*"}, handle, start_from="first"):
        for _ in range(20 + queue_count // 4):
            time.sleep(0.1)
            sizes_mib.append(size_mib())
    return max(sizes_mib) - sizes_mib[0], len(seen)


def slow_consumer(trial: Trial) -> None:
    broker, queue_count, body = trial.start_broker(), trial.scaled(200), bytes(64 * 1024)
    client = broker.connect()
    client.create_topic(TOPIC, queue_count)
    _send_all(client, 64 * queue_count, lambda n: (send_request(TOPIC, n % queue_count), body), 50)
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawning) as consumer, trial.measured():
        grown_mib, seen = consumer.submit(_consume_slowly, broker.namesrv, queue_count).result()
    trial.remarks.append(f"the consumer grew by {grown_mib:.0f} MiB")
    trial.expect(grown_mib < DEFAULT_TOTAL_BYTES / _MIB, "the consumer read too far ahead")
    trial.expect(seen == queue_count, f"only {seen} queues were served")


CASES = [
    members_at_once,
    heartbeat_of_many_groups,
    many_locks,
    timers_in_random_order,
    transactions_given_up,
    slow_consumer,
]
