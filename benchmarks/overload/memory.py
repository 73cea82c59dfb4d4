"""Large messages, stuck peers and many held pulls."""

import os
import selectors
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

from benchmarks import usage
from benchmarks.overload.trial import Trial
from benchmarks.scale import evict
from tests.support.broker import pull_request, send_request
from tests.support.live import wait_until
from txrocket.wire import requests
from txrocket.wire.addresses import split_address
from txrocket.wire.frames import PREFIX, encode_frame

MIB = 1024 * 1024
STATED_MIB = 512
LARGE = os.urandom(4 * MIB)
_PING = encode_frame(requests.GetMaxOffset("Orders", 0).command())


def _frames(asked: Iterable[requests.Request]) -> bytes:
    return b"".join(encode_frame(request.command()) for request in asked)


def _connect(trial: Trial, count: int) -> list[socket.socket]:
    address = split_address(trial.broker.address)
    return [trial.enter_context(socket.create_connection(address, 120)) for _ in range(count)]


def _receive(peers: list[socket.socket], frames_each: int) -> tuple[int, int]:
    """At full speed, keeping nothing. Returns the bytes, and how many connections were closed."""
    room, total, closed = memoryview(bytearray(MIB)), 0, 0
    with selectors.DefaultSelector() as selector:
        for peer in peers:  # with its frames to come, bytes to skip, and the start of a length
            selector.register(peer, selectors.EVENT_READ, [frames_each, 0, b""])
        while selector.get_map():
            if not (ready := selector.select(120)):
                raise TimeoutError("the broker has stopped answering")
            for key, _ in ready:
                size = 0
                with suppress(ConnectionError):
                    size = key.fileobj.recv_into(room)
                total, closed = total + size, closed + (not size)
                if not size or _count_frames(room[:size], key.data):
                    selector.unregister(key.fileobj)
    return total, closed


def _count_frames(data: memoryview, state: list) -> bool:
    """Whether the last has come."""
    while data:
        if state[1]:
            skipped = min(state[1], len(data))
            state[1], data = state[1] - skipped, data[skipped:]
            state[0] -= not state[1]
        else:
            taken = 4 - len(state[2])
            state[2], data = state[2] + bytes(data[:taken]), data[taken:]
            if len(state[2]) == 4:
                state[1], state[2] = int.from_bytes(state[2], "big"), b""
    return not state[0]


def _hold(peer: socket.socket, count: int) -> None:
    peer.sendall(_frames([pull_request(hold_s=600)]) * count + _PING)
    _receive([peer], 1)


def _expect_within_budget(trial: Trial, before_mib: float) -> None:
    grown_mib = max(part.peak_mib for part in trial.measurements) - before_mib
    trial.expect(grown_mib < STATED_MIB, f"memory grew by {grown_mib:.0f} MiB")
    time.sleep(5)
    kept_mib = usage.anonymous_mib(trial.broker.process) - before_mib
    trial.remarks.append(f"{kept_mib:.0f} MiB kept")
    trial.expect(kept_mib < 64, "the memory did not go back")


def _begin(trial: Trial, queues: int = 4, **keys: object) -> tuple:
    (client := trial.start_broker(**keys).connect()).create_topic("Orders", queues)
    return client, usage.anonymous_mib(trial.broker.process)


def large_message_to_many(trial: Trial) -> None:
    client, before_mib = _begin(trial)
    consumers = _connect(trial, trial.scaled(300))
    for consumer in consumers:
        _hold(consumer, 1)
    with trial.measured():
        client.send(LARGE)
        size, closed = _receive(consumers, 1)
    trial.expect(not closed and size > len(consumers) * len(LARGE), f"{closed} were closed")
    _expect_within_budget(trial, before_mib)


def _fill_cold(trial: Trial, count: int) -> float:
    client, before_mib = _begin(trial, count)
    for queue in range(count):
        client.send(LARGE, queue=queue)
    client.ok(requests.CleanExpiredQueues())  # a checkpoint, which syncs the log
    evict(trial.broker.store)
    return before_mib


def cold_reads_of_one(trial: Trial) -> None:
    before_mib = _fill_cold(trial, count := trial.scaled(200))
    (consumer,) = _connect(trial, 1)
    with trial.measured():
        consumer.sendall(_frames(pull_request(queue=queue) for queue in range(count)))
        size, closed = _receive([consumer], count)
    trial.expect(not closed and size > count * len(LARGE), "it was closed")
    _expect_within_budget(trial, before_mib)


def cold_reads_of_many(trial: Trial) -> None:
    before_mib = _fill_cold(trial, count := trial.scaled(300))
    consumers = _connect(trial, count)
    with trial.measured():
        for queue, consumer in enumerate(consumers):
            consumer.sendall(_frames([pull_request(queue=queue)]))
        size, closed = _receive(consumers, 1)
    trial.expect(not closed and size > count * len(LARGE), f"{closed} were closed")
    _expect_within_budget(trial, before_mib)


def _send_side_by_side(peers: list[socket.socket], data: bytes) -> None:
    """To those that are not closed meanwhile."""
    with selectors.DefaultSelector() as selector:
        for peer in peers:
            peer.setblocking(False)
            selector.register(peer, selectors.EVENT_WRITE, memoryview(data))
        while selector.get_map():
            for key, _ in selector.select():
                try:
                    rest = key.data[key.fileobj.send(key.data[: 256 * 1024]) :]
                except ConnectionError:
                    rest = None
                selector.unregister(key.fileobj)
                if rest:
                    selector.register(key.fileobj, selectors.EVENT_WRITE, rest)


def stuck_senders(trial: Trial) -> None:
    client, before_mib = _begin(trial)
    stuck = _connect(trial, trial.scaled(1745))
    with trial.measured():
        _send_side_by_side(stuck, PREFIX.pack(4 * MIB, 2) + bytes(300 * 1024))
        began_s = time.perf_counter()
        for _ in range(8):
            client.send(LARGE)
    trial.remarks.append(f"8 large sends took {time.perf_counter() - began_s:.1f} s")
    for peer in stuck:
        peer.close()
    _expect_within_budget(trial, before_mib)


def large_sends_of_many(trial: Trial) -> None:
    client, before_mib = _begin(trial, flushDiskType="SYNC_FLUSH")
    producers = _connect(trial, trial.scaled(300))
    with trial.measured():
        _send_side_by_side(producers, encode_frame(send_request().command(LARGE)))
        _, closed = _receive(producers, 1)
    trial.expect(not closed and client.offsets() == (0, len(producers)), f"{closed} were closed")
    _expect_within_budget(trial, before_mib)


def held_pulls(trial: Trial) -> None:
    """A send wakes them all; then as many again go with their connections."""
    client, before_mib = _begin(trial)
    consumers, count = _connect(trial, 100), trial.scaled(1000)
    with trial.measured():
        for consumer in consumers:
            _hold(consumer, count)
        held_mib = usage.anonymous_mib(trial.broker.process) - before_mib
        client.send()
        _, closed = _receive(consumers, count)
        client.ok(requests.DeleteTopic("Orders"))
        client.create_topic()
        for consumer in consumers:
            _hold(consumer, count)
        for consumer in consumers:
            consumer.close()
        wait_until(lambda: _is_idle(trial))
    trial.expect(not closed, f"{closed} were closed")
    trial.remarks.append(f"{held_mib * 1024 / 100 / count:.1f} KiB a hold")
    _expect_within_budget(trial, before_mib)


def _is_idle(trial: Trial) -> bool:
    cpu_s = usage.cpu_s(trial.broker.process)
    time.sleep(0.2)
    return usage.cpu_s(trial.broker.process) - cpu_s < 0.05


CASES = [
    large_message_to_many,
    cold_reads_of_one,
    cold_reads_of_many,
    stuck_senders,
    large_sends_of_many,
    held_pulls,
]
