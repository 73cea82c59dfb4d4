"""Takes a real broker to each limit in the table of docs/durability.md, and one step beyond it.

The limits on memory are measured by `benchmarks.overload`.
"""

import argparse
import socket
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count, islice, takewhile
from pathlib import Path

from tests.support.broker import pull_request, send_request
from tests.support.live import LiveBroker, LiveClient
from txrocket.hosting.tuning import tune_process
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import split_address
from txrocket.wire.bodies import ConsumerData, HeartbeatData, MessageQueue, QueuesToLock
from txrocket.wire.frames import PREFIX, encode_frame
from txrocket.wire.records import BatchEntry, encode_batch

MIB = 1024 * 1024
CLOSED, UNREAD = "closed", "unread"
_PING = encode_frame(requests.GetMaxOffset("Orders", 0).command())

Asked = tuple[requests.Request, bytes]
Finding = tuple[str, object, object]  # what, as stated, as measured


def _edge(what: str, limit: int, beyond: object, outcome: Callable[[int], object]) -> Finding:
    return f"{what}: {limit:,}", (0, beyond), (outcome(limit), outcome(limit + 1))


def _fill(client: LiveClient, asked: Iterable[Asked], at_once: int = 1000) -> tuple[int, int]:
    """How many were taken, and the code of the first that was not."""
    asked, taken = iter(asked), 0
    while not any(codes := [reply.code for reply in client.call_all(islice(asked, at_once))]):
        taken += len(codes)
    return taken + codes.count(0), next(filter(None, codes))


def _answer_to(broker: LiveBroker, data: bytes, patience_s: float = 60) -> object:
    with socket.create_connection(split_address(broker.address), patience_s) as peer:
        try:
            peer.sendall(data)
            return 0 if peer.recv(1) else CLOSED
        except ConnectionError:
            return CLOSED
        except TimeoutError:
            return UNREAD


def _heartbeat(groups: Iterable[str], size: int = 0) -> Asked:
    body = fastjson.encode(HeartbeatData("c1", [ConsumerData(group) for group in groups]))
    return requests.Heartbeat(), body.ljust(size)


def frames(broker: LiveBroker) -> Iterator[Finding]:
    def answer(header: bytes, body: bytes) -> object:
        return _answer_to(broker, PREFIX.pack(4 + len(header + body), len(header)) + header + body)

    header = _PING[PREFIX.size :]
    yield _edge("Frame", 16 * MIB, CLOSED, lambda size: answer(header, bytes(size - len(_PING))))
    yield _edge("Header", 4 * MIB, CLOSED, lambda size: answer(header.ljust(size), b""))


def messages(broker: LiveBroker) -> Iterator[Finding]:
    client = broker.connect()

    def batch(entries: int) -> int:
        body = encode_batch([BatchEntry(0, b"x", {})] * entries)
        return client.call(send_request(kind=requests.SendBatch, batch=True), body).code

    def properties(size: int, **others: str) -> int:
        """They are measured as stored, with the cluster's name."""
        rest = len(
            send_request(properties=others | {"CLUSTER": "DefaultCluster", "k": ""}).properties
        )
        return client.call(send_request(properties=others | {"k": "v" * (size - rest)}), b"x").code

    def nuls(run: int) -> int:
        return client.call(send_request(properties={"k": "\0" * run}), b"x").code

    yield _edge("Body", 4 * MIB, 13, lambda size: client.call(send_request(), bytes(size)).code)
    yield _edge("Messages in a batch", 65_536, 13, batch)
    yield _edge("Properties", 32_767, 13, properties)
    yield _edge("Properties of a delay", 32_767 - 512, 13, lambda n: properties(n, DELAY="1"))
    yield _edge("NULs in a row", 511, 13, nuls)


def names(broker: LiveBroker) -> Iterator[Finding]:
    call = broker.connect().call

    def group(length: int) -> int:
        return call(requests.UpdateGroup(), fastjson.encode({"groupName": "g" * length})).code

    yield _edge("Topic name", 127, 1, lambda n: call(requests.UpdateTopic("t" * n, 1, 1)).code)
    yield _edge("Group name", 120, 1, group)  # so that its retry topic can be named
    yield _edge(
        "Queues of a topic", 65_536, 1, lambda n: call(requests.UpdateTopic("t", n, n)).code
    )


def expressions(broker: LiveBroker) -> Iterator[Finding]:
    call = broker.connect().call

    def check(text: str, kind: str = "SQL92") -> int:
        subscription = {"topic": "Orders", "subString": text, "expressionType": kind}
        body = fastjson.encode({"subscriptionData": subscription})
        return call(requests.CheckSubscription(), body).code

    def nested(depth: int) -> int:
        body = b'{"groupName":"g","x":' + b"{1:" * (depth - 1) + b"1" + b"}" * depth
        return call(requests.UpdateGroup(), body.ljust(MIB // 8)).code  # too long for leniency

    def padded(size: int) -> int:
        return call(requests.UpdateGroup(), b'{"groupName":"g"}'.ljust(size)).code

    yield _edge("Body of a group's settings", MIB // 4, 1, padded)
    yield _edge("Tags", 32_767, 23, lambda length: check("t" * length, "TAG"))
    yield _edge("SQL92", 32_767, 23, lambda length: check("a = '" + "x" * (length - 6) + "'"))
    yield _edge("Levels of SQL92", 64, 23, lambda n: check("NOT " * (n - 1) + "TRUE"))
    yield _edge("Terms of SQL92", 2000, 23, lambda n: check(" OR ".join(["TRUE"] * (n - 1))))
    yield _edge("Levels of JSON with bare keys", 64, 1, nested)


def topics(broker: LiveBroker) -> Iterator[Finding]:
    client = broker.connect()
    _, code = _fill(client, ((requests.UpdateTopic(f"t{n}", 1, 1), b"") for n in count()))
    found = len(client.json(requests.GetAllTopics())["topicConfigTable"])
    yield "Topics", (40_000, 1), (found, code)


def groups(broker: LiveBroker) -> Iterator[Finding]:
    client = broker.connect()
    yield _edge("Heartbeat", 4 * MIB, 1, lambda size: client.call(*_heartbeat(["g"], size)).code)

    def join(many: int) -> int:
        return broker.connect().call(*_heartbeat(f"g{n}" for n in range(many))).code

    yield _edge("Groups of one connection", 10_000, 1, join)
    broker.connect().ok(*_heartbeat(f"i{n}" for n in range(10_000)))
    broker.connect().ok(*_heartbeat(f"j{n}" for n in range(9_900)))
    bodies = (fastjson.encode({"groupName": f"h{n}"}) for n in count())
    _, code = _fill(client, ((requests.UpdateGroup(), body) for body in bodies), at_once=10)
    found = len(client.json(requests.GetAllGroups())["subscriptionGroupTable"])
    yield "Groups", (30_000, 1), (found, code)


def offsets_and_locks(broker: LiveBroker) -> Iterator[Finding]:
    client = broker.connect()
    client.call_all((requests.UpdateTopic(f"t{n}", 1, 1), b"") for n in range(1000))
    commits = (requests.CommitOffset(f"t{n % 1000}", 0, f"g{n // 1000}", 0) for n in count())
    yield "Pairs with offsets", (200_000, 1), _fill(client, ((each, b"") for each in commits))
    queues = [MessageQueue("broker-a", n, "t0") for n in range(1000)]
    bodies = (fastjson.encode(QueuesToLock(f"g{n}", "c1", queues)) for n in count())
    taken, code = _fill(client, ((requests.LockQueues(), body) for body in bodies), at_once=1)
    yield "Queue locks", (200_000, 1), (taken * len(queues), code)


def name_server(broker: LiveBroker) -> Iterator[Finding]:
    client = broker.enter_context(LiveClient(broker.namesrv))
    put = requests.PutKvConfig
    yield _edge("A value", 65_536, 1, lambda n: client.call(put("n", "0", "v" * n)).code)
    yield "Keys", (100_000, 1), _fill(client, ((put("n", str(n), "v"), b"") for n in count()))
    others = (requests.RegisterBroker("c", f"b{n}", 0, f"127.0.0.1:{n}") for n in count(1))
    taken, code = _fill(client, ((each, b"") for each in others))
    yield "Brokers", (10_000, 1), (taken + 1, code)  # with its own broker


def waiting(broker: LiveBroker) -> Iterator[Finding]:
    held = pull_request(hold_s=600)
    broker.connect().create_topic()

    def behind(holds: int, body: bytes = b"") -> object:
        return _answer_to(broker, encode_frame(held.command(body)) * holds + _PING, 15)

    def begin_anew() -> None:
        broker.kill()
        broker.start()

    yield "Waiting requests: 65,536", (0, UNREAD), (behind(65_535), begin_anew() or behind(65_536))
    begin_anew()
    ballast = bytes(MIB)
    yield "Their size: 128 MiB", (0, UNREAD), (behind(127, ballast), behind(128, ballast))
    begin_anew()
    for client in (broker.connect(), broker.connect()):
        client.begin_all([(held, b"")] * 50_000)
        client.offsets()
    yield "Held pulls: 100,000", 2, broker.connect().call(held).code


def connections(broker: LiveBroker) -> Iterator[Finding]:
    def is_served(_: int) -> bool:
        with suppress(ConnectionError):
            return bool(broker.connect().offsets())
        return False

    served = len(list(takewhile(is_served, count())))
    yield "Connections with 1,024 open files", 640, served + 1  # with its own to the name server


ROWS = {
    rows.__name__: rows
    for rows in (
        frames,
        messages,
        names,
        expressions,
        topics,
        groups,
        offsets_and_locks,
        name_server,
        waiting,
        connections,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    tune_process()  # for enough open files
    are_true = True
    for name in parser.parse_args().rows:
        with (
            tempfile.TemporaryDirectory(prefix="txrocket-") as folder,
            LiveBroker(folder, Path(folder, "log"), 1024, flushDiskType="ASYNC_FLUSH") as broker,
        ):
            broker.start()
            for what, stated, measured in ROWS[name](broker):
                verdict = "true" if stated == measured else f"FAILED: {measured}, not {stated}"
                print(f"{what:40} {verdict}", flush=True)
                are_true &= stated == measured
    sys.exit(not are_true)


if __name__ == "__main__":
    main()
