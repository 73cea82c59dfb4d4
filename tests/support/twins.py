"""Runs a loop in Python and compiled, and sees that the two cannot be told apart.

The property tests and the fuzzer share these. Each takes values that its loop may be given.
"""

import copy
import importlib
from pathlib import Path
from types import SimpleNamespace

from tests.support.send_frames import ACCOUNT, framed
from txrocket._errors import RocketError
from txrocket.loops import plain
from txrocket.store.config import StoreConfig
from txrocket.store.derived.index_file import Header
from txrocket.store.derived.queues import Queues
from txrocket.wire.addresses import NO_HOST, pack_host
from txrocket.wire.codes import MessageFlag
from txrocket.wire.names import is_topic_name
from txrocket.wire.plain_sends import TICKET, PlainRules, ReceiptForm
from txrocket.wire.property_tests import PropertyTest
from txrocket.wire.records import Record
from txrocket.wire.signing import voucher

CONFIG = StoreConfig(root=Path("/nowhere"))
HOSTS = pack_host("::1", 80), NO_HOST
UNUSUAL = frozenset({"DELAY"})
FORM = ReceiptForm.of(0, HOSTS[0], {"MSG_REGION": "100%d é"})


def agree(use):
    """`use` is given each twin. Returns what it returned, or the text of its error."""

    def outcome(loops):
        try:
            return use(loops)
        except RocketError as error:
            return f"{type(error).__name__}: {error}"

    expected, actual = map(outcome, (plain, importlib.import_module("txrocket.loops.compiled")))
    assert repr(actual) == repr(expected)  # which, unlike ==, minds the order of properties
    return expected


def on_any_bytes(data):
    """Every loop, with `data` as each thing that can come from a network or a disk."""
    on_frames(data)
    on_frames(data, len(data) % 3, until_send=True)
    header, _, body = data.partition(b"\xfe\xfe")  # so that a change need not mend the lengths
    found = [on_stored_bytes(data), on_batch(data, room=len(data))]
    for frames in (data, framed(header, body), framed(header, body, is_binary=True)):
        found += on_sends(frames, room=len(data) // 2), on_sends(frames, is_signed=True)
    records = [record for some in found if isinstance(some, list) for record in some]
    records = [record for record in records if is_topic_name(record.topic)]
    on_keys(records)
    if isinstance(laid := on_records(records, room=len(data) * 2), tuple) and laid[1]:
        on_pull(bytes(laid[1][0][1]), laid[0][: len(data)])
    on_pull(data[: min(len(data) // 20, 3) * 20], data)


def on_frames(data, start=0, until_send=False):
    def use(loops):
        commands, is_send = [], loops.is_send(data, start)
        try:
            return loops.cut_frames(data, commands, start, until_send), commands, is_send
        except RocketError as error:
            return str(error), commands, is_send

    return agree(use)


def on_stored_bytes(data):
    offsets = int.from_bytes(data[28:36], "big"), int.from_bytes(data[20:28], "big")
    agree(lambda loops: loops.decode_record(memoryview(data)))
    agree(lambda loops: (loops.is_intact(data, *offsets), loops.is_intact(data, offsets[0], -7)))
    on_sifting(data, 1, len(data) // 2)
    on_copied_log(data, offsets[0] % 2**62, len(data))
    return agree(lambda loops: loops.decode_records(data))


def on_sifting(data, max_count, max_bytes):
    def use(loops):
        seen = []

        def test(properties):
            seen.append(properties)
            return len(properties) != 1

        needs = (), (("TAGS", frozenset({"v", "a", "é"})),), (("KEYS", range(7, 78)),)
        tests = [PropertyTest(test, ("KEYS", "TAGS", "é"), its) for its in needs]
        return [loops.sift_records(data, each, max_count, max_bytes) for each in tests], seen

    return agree(use)


def on_copied_log(data, log_offset, room):
    def use(loops):
        copies = []
        return loops.cut_records(bytearray(data), log_offset, room, copies), copies

    return agree(use)


def on_batch(body, shared=(), room=2**30):
    """Returns the records as they were stored."""
    shared = {"WAIT": "true", "UNIQ_KEY": "shared", **dict(shared), "CLUSTER": "ours"}
    batch = Record("Orders", 3, body, shared, 1, 2, 3, *HOSTS, 4)

    def use(loops):
        records, is_unusual = loops.unpack_batch(batch, UNUSUAL)
        tickets = TICKET.pack(1, len(records), False, len(body) % 2) if records else b""
        return _store(loops, records, tickets, room), is_unusual

    return _stored_records(agree(use))


def on_sends(frames, start=0, room=2**30, is_signed=False):
    """Returns the records as they were stored."""

    def queue_count(topic):
        return len(topic) % 5 if topic.isascii() and len(topic) < 128 else 0

    def use(loops):
        rules = PlainRules(queue_count, 2**16, MessageFlag.PREPARED, UNUSUAL, "ours")
        vouch = voucher(ACCOUNT.access_key, ACCOUNT.secret_key) if is_signed else None
        end, records, tickets = loops.take_sends(frames, start, rules, *HOSTS, vouch)
        return _store(loops, records, tickets, room), end, tickets

    return _stored_records(agree(use))


def _store(loops, records, tickets, room):
    """Take them the whole way of a send, in two steps as at the end of a log file."""
    queues, grown = Queues(None, CONFIG), []
    log = bytes(loops.lay_out(records, 0, queues, grown, 0, room, 7000))
    log += loops.lay_out(records, len(grown), queues, grown, len(log), 2**30, 7000)
    file = _index_file()
    added, waiting = loops.index_keys(records, 0, file, 12)
    return (
        log,
        [(queue.key, queue.tail, queue.end, queue.added_bytes) for queue in queues.values()],
        (added, waiting and waiting.log_offset, file.header, [*file.slots], file.tail),
        loops.fill_receipts(FORM, tickets, records),
        loops.join_ids("7F", records),
        [(r.topic, r.body, r.store_host, r.queue_offset, r.log_offset) for r in records],
    )


def _stored_records(outcome):
    return outcome if isinstance(outcome, str) else plain.decode_records(outcome[0][0])


def _index_file():
    slots = memoryview(bytearray(4 * 7)).cast("i")
    return SimpleNamespace(header=Header(5000), slots=slots, tail=bytearray())


def on_records(records, position=0, room=2**30, now_ms=1000, start=0):
    def use(loops):
        own, queues, grown = copy.deepcopy(records), Queues(None, CONFIG), []
        data = bytes(loops.lay_out(own, start, queues, grown, position, room, now_ms))
        entries = [(queue.key, queue.tail, queue.end, queue.added_bytes) for queue in grown]
        return data, entries, own[: start + len(grown)]

    return agree(use)


def on_keys(records, skipped=0, capacity=12):
    def use(loops):
        file = _index_file()
        outcome = loops.index_keys(records, skipped, file, capacity)
        return outcome, file.header, [*file.slots], file.tail

    return agree(use)


def on_pull(entries, log, codes=None, max_count=32, max_bytes=2**20, file_bytes=1024, max_gap=64):
    def use(loops):
        damaged, limits = [], (max_count, max_bytes, len(log) + 100)
        places, next_offset = loops.pick_entries(entries, 0, codes, *limits, damaged)
        spans = loops.join_places(places, file_bytes, max_gap)
        read = [bytearray(log[start : start + size]) for start, size in spans]
        return loops.gather_records(places, spans, read, damaged), next_offset, spans, damaged

    return agree(use)
