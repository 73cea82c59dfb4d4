"""Many queues and few open files."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator

from benchmarks.overload.trial import Trial
from tests.support.broker import pull_request, send_request
from tests.support.live import LiveClient
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

BODY = os.urandom(1024)
BURST = 128
QUEUES_A_TOPIC = 4
MAX_PAUSE_S = 1
MAX_STOP_OR_START_S = 3
MAX_DELETION_S = 0.5

Place = tuple[str, int]  # a topic and a queue


def _seconds(work: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    work()
    return time.perf_counter() - began_s


def _send_round(trial: Trial, client: LiveClient, places: list[Place]) -> Iterator[float]:
    """One message to each place. Gives the time that each burst took."""
    for first in range(0, len(places), BURST):
        sends = [(send_request(*place), BODY) for place in places[first : first + BURST]]
        began_s = time.perf_counter()
        codes = {reply.code for reply in client.call_all(sends)}
        yield time.perf_counter() - began_s
        trial.expect(codes == {ResponseCode.SUCCESS}, f"sends got the codes {codes}")


def _expect_within(trial: Trial, what: str, seconds: float, limit_s: float) -> None:
    trial.remarks.append(f"{what} {seconds:.2f} s")
    trial.expect(seconds <= limit_s, f"the {what} took over {limit_s} s")


def _new_places(trial: Trial) -> list[Place]:
    topics = [f"topic-{number}" for number in range(trial.scaled(10_000))]
    return [(topic, queue) for queue in range(QUEUES_A_TOPIC) for topic in topics]


def _expect_messages(trial: Trial, places: list[Place], count: int) -> None:
    client = trial.broker.connect()
    for place in places[:: max(len(places) // 200, 1)]:
        trial.expect(len(client.read_all(*place)) == count, "a queue lacks messages")


def _checkpoint(client: LiveClient) -> None:
    """So that the files are paid for in a short run too."""
    client.ok(requests.CleanExpiredQueues())


def new_topics(trial: Trial) -> None:
    broker, places = trial.start_broker(), _new_places(trial)
    client, kept = broker.connect(), [place for place in places if place[0] != "topic-0"]
    with trial.measured():
        pause_s = max(_send_round(trial, client, places * 3))
        deletion_s = _seconds(lambda: client.ok(requests.DeleteTopic("topic-0")))
        _checkpoint(client)
        pause_s = max(pause_s, *_send_round(trial, client, kept))  # for the stop to write
    _expect_within(trial, "longest pause", pause_s, MAX_PAUSE_S)
    _expect_within(trial, "deletion", deletion_s, MAX_DELETION_S)
    _expect_within(trial, "stop", _seconds(broker.stop), MAX_STOP_OR_START_S)
    files = len([*(broker.store / "consumequeue").glob("topic-*/*/*")])
    trial.expect(files == len(kept), f"{files} queue files are there, not {len(kept)}")
    _expect_within(trial, "start", trial.start_again(), MAX_STOP_OR_START_S)
    _expect_messages(trial, kept, 4)


def new_topics_killed(trial: Trial) -> None:
    broker, places = trial.start_broker(), _new_places(trial)
    with trial.measured():
        pause_s = max(_send_round(trial, client := broker.connect(), places * 3))
        _checkpoint(client)
        pause_s = max(pause_s, *_send_round(trial, client, places))  # for the start to replay
    _expect_within(trial, "longest pause", pause_s, MAX_PAUSE_S)
    broker.kill()
    _expect_within(trial, "start", trial.start_again(), MAX_STOP_OR_START_S)
    _expect_messages(trial, places, 4)


def _pull_cold_queues(trial: Trial, max_open_files: int, queues: int) -> None:
    broker = trial.start_broker(max_open_files)
    (client := broker.connect()).create_topic("Orders", queues)
    places = [("Orders", queue) for queue in range(queues)]
    max(_send_round(trial, client, places))
    broker.stop()
    trial.start_again()  # so that no queue has an entry in memory or a file open
    with trial.measured():
        replies = broker.connect().call_all([(pull_request(*place), b"") for place in places])
        newcomers = [broker.connect() for _ in range(max_open_files // 8)]
        for newcomer in newcomers:
            newcomer.ok(requests.GetMaxOffset("Orders", 0))
    codes = Counter(reply.code for reply in replies)
    trial.expect(set(codes) == {ResponseCode.SUCCESS}, f"pulls got the codes {dict(codes)}")


def cold_queues_1024_files(trial: Trial) -> None:
    _pull_cold_queues(trial, max_open_files=1024, queues=trial.scaled(2000))


def cold_queues_256_files(trial: Trial) -> None:
    _pull_cold_queues(trial, max_open_files=256, queues=trial.scaled(300))


CASES = [new_topics, new_topics_killed, cold_queues_1024_files, cold_queues_256_files]
