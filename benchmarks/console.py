"""The console on a large cluster: how long its pages take, and what it costs the broker."""

import statistics
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.pipelined import send_pipelined
from tests.support.broker import send_request
from tests.support.console import fetch, token_of
from tests.support.live import LiveBroker
from txrocket.store.derived.checkpoints import CHECKPOINT_INTERVAL_S
from txrocket.wire import requests

TOPICS, GROUPS, TOPICS_A_GROUP, QUEUES = 1000, 200, 5, 4
REFRESH_S = 2.5  # as an open page's script
ROUNDS, ROUND_S = 6, 5


def fill(broker: LiveBroker) -> str:
    """Every queue has a backlog. Returns a message's id."""
    client = broker.connect()
    places = [(f"topic-{n}", queue) for n in range(TOPICS) for queue in range(QUEUES)]
    for _ in range(3):
        sends = [(send_request(*place, {"KEYS": place[0]}), b"x" * 100) for place in places]
        receipts = client.call_all(sends)
    groups = [f"group-{n // QUEUES // TOPICS_A_GROUP % GROUPS}" for n in range(len(places))]
    commits = (requests.CommitOffset(*at, g, 1) for at, g in zip(places, groups, strict=True))
    client.call_all([(commit, b"") for commit in commits])
    for group in set(groups):
        client.pull("topic-0", group=group)  # which creates the group
    return receipts[0].fields["msgId"]


def time_pages(console: str, message_id: str) -> None:
    fetch(f"{console}/static/icon.svg")
    time.sleep(2 * CHECKPOINT_INTERVAL_S)  # so that the queues have to be read from their files
    began_s = time.perf_counter()
    token = token_of(console)
    print(f"{time.perf_counter() - began_s:.2f} s  the first page since the broker started")
    for path in (
        *("/", "/findings", "/topics?page=20", "/topics/topic-7", "/topics/topic-7/tail"),
        *("/groups", "/groups/group-7", "/messages?q=topic-7", f"/message?id={message_id}"),
        *("/waiting", "/dead-letters", "/metrics"),
    ):
        fetch(f"{console}/waiting", {"token": token})  # after any change, nothing is at hand
        began_s = time.perf_counter()
        assert fetch(console + path).status == 200
        print(f"{time.perf_counter() - began_s:.2f} s  {path}")


def sends_a_second(broker: LiveBroker, is_watched: bool) -> float:
    def watch() -> None:
        while not is_over.is_set():
            for path in ("/", "/findings"):
                fetch(broker.console + path)
            is_over.wait(REFRESH_S)

    is_over, watcher = threading.Event(), threading.Thread(target=watch if is_watched else None)
    watcher.start()
    outcome = send_pipelined(broker.address, "Load", ROUND_S)
    is_over.set()
    watcher.join()
    return outcome.messages / outcome.elapsed_s


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        LiveBroker(folder, Path(folder) / "log", flushDiskType="ASYNC_FLUSH") as broker,
    ):
        broker.start()
        time_pages(broker.console, fill(broker))
        sends_a_second(broker, False)
        pairs = [
            (sends_a_second(broker, False), sends_a_second(broker, True)) for _ in range(ROUNDS)
        ]
    alone, watched = map(statistics.mean, zip(*pairs, strict=True))
    print(
        f"{alone:,.0f} sends a second alone, {watched:,.0f} watched: {1 - watched / alone:.1%} less"
    )


if __name__ == "__main__":
    main()
