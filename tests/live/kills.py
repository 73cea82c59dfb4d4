"""Kills a broker under load, again and again, and sees that it has all that it acknowledged."""

import argparse
import itertools
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from random import Random

from tests.support.broker import send_request
from tests.support.live import LiveBroker
from txrocket.wire.codes import ResponseCode

QUEUES = 4
IN_FLIGHT = 200
# Small, so that kills fall among file rolls and checkpoints too.
FILES = {
    "mappedFileSizeCommitLog": 2**21,
    "mappedFileSizeConsumeQueue": 20_000,
    "maxHashSlotNum": 5000,
    "maxIndexNum": 20_000,
}


def body_of(number):
    return b"%d " % number * (1 + number * 7919 % 200)


def run_rounds(folder, flush, rounds, seed=0):
    """Returns how many messages were acknowledged."""
    random, numbers = Random(seed), itertools.count()
    acknowledged = {}
    checked_to = [0] * QUEUES
    with LiveBroker(folder, folder / "log", flushDiskType=flush, **FILES) as broker:
        broker.start()
        for _ in range(rounds):
            killer = threading.Timer(random.uniform(0.05, 0.6), broker.kill)
            client = broker.connect()
            killer.start()
            fresh = _send_until_killed(client, numbers)
            killer.join()
            broker.start()
            checked_to = _check(broker.connect(), fresh, checked_to)
            acknowledged |= fresh
        _check(broker.connect(), acknowledged, [0] * QUEUES)
        broker.stop()
    return len(acknowledged)


def _send_until_killed(client, numbers):
    """For each acknowledged message, its queue and offset."""
    waiting, places = {}, {}
    with suppress(ConnectionError):
        while True:
            batch = list(itertools.islice(numbers, IN_FLIGHT - len(waiting)))
            sends = [
                (send_request("Orders", n % QUEUES, {"KEYS": f"k{n}"}), body_of(n)) for n in batch
            ]
            waiting |= dict(zip(client.begin_all(sends), batch, strict=True))
            for reply in client.receive():
                assert reply.code == ResponseCode.SUCCESS, reply.remark
                number = waiting.pop(reply.opaque)
                places[number] = number % QUEUES, int(reply.fields["queueOffset"])
    return places


def _check(client, acknowledged, starts):
    stored, ends = {}, []
    for queue, start in enumerate(starts):
        records = client.read_all("Orders", queue, start)
        assert [r.queue_offset for r in records] == list(range(start, start + len(records)))
        for record in records:
            number = int(record.properties["KEYS"][1:])
            assert record.body == body_of(number)
            stored[number] = queue, record.queue_offset
        ends.append(start + len(records))
    assert acknowledged.items() <= stored.items()
    for number in [*acknowledged][:: max(len(acknowledged) // 20, 1)]:
        assert [record.body for record in client.by_key(f"k{number}")] == [body_of(number)]
    return ends


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.live.kills", description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="half in each flush mode")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for flush in ("SYNC_FLUSH", "ASYNC_FLUSH"):
        rounds = -(-arguments.rounds // 2)
        with tempfile.TemporaryDirectory() as folder:
            count = run_rounds(Path(folder), flush, rounds, arguments.seed)
        print(f"{flush}: {rounds} kills, {count} messages acknowledged, none lost")


if __name__ == "__main__":
    main()
