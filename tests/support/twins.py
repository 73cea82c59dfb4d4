"""Runs a loop in Python and compiled, and sees that the two cannot be told apart.

The property tests and the fuzzer share these. Each takes values that its loop may be given.
"""

import copy
import importlib
from pathlib import Path
from types import SimpleNamespace

from txrocket._errors import RocketError
from txrocket._loops import plain
from txrocket.store.config import StoreConfig
from txrocket.store.index_file import Header
from txrocket.store.queues import Queues
from txrocket.wire.addresses import NO_HOST
from txrocket.wire.records import Record

CONFIG = StoreConfig(root=Path("/nowhere"))


def agree(use):
    """`use` is given each twin. Returns what it returned, or the text of its error."""

    def outcome(loops):
        try:
            return use(loops)
        except RocketError as error:
            return f"{type(error).__name__}: {error}"

    expected, actual = map(outcome, (plain, importlib.import_module("txrocket._loops.compiled")))
    assert repr(actual) == repr(expected)  # which, unlike ==, minds the order of properties
    return expected


def on_frames(data):
    def use(loops):
        commands = []
        try:
            return loops.cut_frames(data, commands), commands
        except RocketError as error:
            return str(error), commands

    return agree(use)


def on_stored_bytes(data):
    offsets = int.from_bytes(data[28:36], "big"), int.from_bytes(data[20:28], "big")
    agree(lambda loops: loops.decode_record(memoryview(data)))
    agree(lambda loops: (loops.is_intact(data, *offsets), loops.is_intact(data, offsets[0], -7)))
    on_copied_log(data, offsets[0] % 2**62, len(data))
    return agree(lambda loops: loops.decode_records(data))


def on_copied_log(data, log_offset, room):
    def use(loops):
        copies = []
        return loops.cut_records(bytearray(data), log_offset, room, copies), copies

    return agree(use)


def on_batch(body):
    shared = {"WAIT": "true", "UNIQ_KEY": "shared", "CLUSTER": "ours"}
    batch = Record("Orders", 3, body, shared, 1, 2, 3, NO_HOST, NO_HOST, 4)
    return agree(lambda loops: loops.unpack_batch(batch))


def on_sends(commands, sends, start=0):
    class Counts(dict):
        def __missing__(self, topic):
            return len(topic) % 5

    rules = Counts(), 40, frozenset({"DELAY"}), "ours"
    return agree(lambda loops: loops.make_records(commands, sends, start, *rules, b"b", b"s"))


def on_records(records, position=0, room=2**30, now_ms=1000):
    def use(loops):
        own, queues, grown = copy.deepcopy(records), Queues(None, CONFIG), []
        data = loops.lay_out(own, queues, grown, position, room, now_ms)
        entries = [(queue.key, queue.tail, queue.end, queue.added_bytes) for queue in grown]
        return data, entries, own[: len(grown)]

    return agree(use)


def on_keys(records, skipped=0, capacity=12):
    def use(loops):
        slots = memoryview(bytearray(4 * 7)).cast("i")
        file = SimpleNamespace(header=Header(5000), slots=slots, tail=bytearray())
        return loops.index_keys(records, skipped, file, capacity), file.header, [*slots], file.tail

    return agree(use)


def on_pull(entries, log, codes=None, max_count=32, max_bytes=2**20, file_bytes=1024, max_gap=64):
    def use(loops):
        damaged, limits = [], (max_count, max_bytes, len(log) + 100)
        places, next_offset = loops.pick_entries(entries, 0, codes, *limits, damaged)
        spans = loops.join_places(places, file_bytes, max_gap)
        read = [bytearray(log[start : start + size]) for start, size in spans]
        return loops.gather_records(places, spans, read, damaged), next_offset, spans, damaged

    return agree(use)
