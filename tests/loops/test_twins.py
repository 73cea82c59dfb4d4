"""The compiled loops against their Python twins: equal results and equal errors."""

import importlib.util
import os
import random
import struct
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import twins
from tests.support.send_frames import ACCOUNT, some_sends
from txrocket.loops import loops, plain
from txrocket.wire.addresses import NO_HOST, pack_host
from txrocket.wire.frames import RESPONSE, Command, encode_frame
from txrocket.wire.hashing import java_hash
from txrocket.wire.names import SCHEDULE_TOPIC, TIMER_TOPIC
from txrocket.wire.plain_sends import TICKET, PlainRules
from txrocket.wire.records import BatchEntry, Record, encode_batch, encode_record
from txrocket.wire.requests import Send, SendV2
from txrocket.wire.signing import sign, voucher

IS_BUILT = importlib.util.find_spec("txrocket.loops.compiled") is not None
pytestmark = pytest.mark.skipif(
    not (IS_BUILT or os.environ.get("CI")), reason="the extension was not compiled"
)

int32s, int64s = st.integers(-(2**31), 2**31 - 1), st.integers(-(2**63), 2**63 - 1)
words = st.text("ab 7\0\x01\x02é\U0001f680", max_size=6) | st.text(max_size=4)
names = st.sampled_from(["TAGS", "KEYS", "UNIQ_KEY", "WAIT", "CLUSTER", "TIMER_OUT_MS"]) | words
properties = st.dictionaries(names, words, max_size=5)
hosts = st.sampled_from([NO_HOST, pack_host("::1", 80)])
topics = st.sampled_from(["Orders", "T", SCHEDULE_TOPIC, TIMER_TOPIC])
bodies = st.binary(max_size=80)
records = st.builds(
    Record,
    *(topics, st.integers(0, 1), bodies, properties, int32s, int32s, int64s, hosts, hosts),
    *(int32s, int64s, st.integers(0, 2**62), st.integers(0, 2**62), st.integers(0, 2**62)),
)
commands = st.builds(
    Command,
    st.sampled_from([310, 310, 310, 10]),
    st.dictionaries(words, words, max_size=2),
    st.binary(max_size=44),
    opaque=int32s,
    flag=st.integers(0, 3),
    binary=st.sampled_from([False, False, False, True]),
)
thorough = settings(max_examples=150)


def damaged(wholes):
    """Mostly with a byte changed or the end cut off."""

    def spoil(data, at, byte, how):
        at %= len(data) + 1
        return [data, data[:at], data[:at] + bytes([byte]) + data[at + 1 :]][min(how, 2)]

    return st.builds(spoil, wholes, st.integers(0, 999), st.integers(0, 255), st.integers(0, 4))


def joined(encode, values):
    return st.lists(values.map(encode), max_size=3).map(b"".join)


def test_it_is_built_and_used_unless_switched_off():
    assert IS_BUILT
    assert ("Python" if os.environ.get("TXROCKET_PURE_PYTHON") else "compiled") == loops.NAME


@thorough
@given(damaged(joined(encode_frame, commands)))
def test_frames(data):
    twins.on_frames(data)


@thorough
@given(damaged(joined(encode_record, records)))
def test_stored_bytes(data):
    twins.on_stored_bytes(data)


batches = st.lists(st.builds(BatchEntry, int32s, bodies, properties), max_size=6).map(encode_batch)


@thorough
@given(damaged(batches), properties, st.integers(0, 900))
def test_batches(body, shared, room):
    twins.on_batch(body, shared, room)


@pytest.mark.parametrize(
    "text",
    [
        b"a\x011\x02TAGS\x01old\x02b\x012\x02TAGS\x01new\x02CLUSTER\x01theirs\x02",
        "KEYS\x01 é 钥  \U0001f680\x02TAGS\x01\U0010ffff\x7f\x80\u07ff\u0800".encode(),
        b"KEYS\x01\xff \xe9\x92\x02TAGS\x01\xf0\x9f\x9a",
        b"a\x01\0",
        b"a\x011\x02DELAY\x013",
        *(b"\x02".join(b"%d\x01v" % n for n in range(count)) for count in range(60, 67)),
        *(b"a\x01" + b"x" * size for size in (32735, 32736, 32737, 32752, 32753)),
    ],
    ids=lambda text: f"{len(text)} bytes",
)
def test_properties_at_the_edges_of_what_stays_encoded(text):
    entry = struct.pack(">i8xiiH", 22 + len(text), 5, 0, len(text)) + text
    usual = encode_batch([BatchEntry(0, b"usual", {"KEYS": "k"})])
    stored = twins.on_batch(usual + entry + usual)
    assert len(stored) == 3 if len(text) < 32739 else "the limit is 32767" in stored

    texts = ["KEYS\x01k", text.decode(errors="replace"), ""]
    sends = [SendV2("shop", "Open", 0, properties=text) for text in texts]
    for is_binary in (False, True):
        frames = [encode_frame(replace(send.command(), binary=is_binary)) for send in sends]
        twins.on_sends(b"".join(frames))


def test_a_batch_at_and_past_its_limit():
    entry = encode_batch([BatchEntry(0, b"", {})])
    assert len(twins.on_batch(entry * 65536)) == 65536
    assert "at most" in twins.on_batch(entry * 65537)


def test_sends():
    chance, counts = random.Random(0), Counter()
    for _ in range(3000):
        frames, is_signed = some_sends(chance), chance.random() < 0.5
        counts[is_signed] += len(twins.on_sends(b"x" + frames, 1, len(frames) // 4, is_signed))
    assert min(counts.values()) > 1000


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("kind", [Send, SendV2])
def test_a_usual_send_never_reaches_python(monkeypatch, kind, is_binary):
    monkeypatch.delattr(plain, "take_sends")
    command = sign(kind("shop", "Open", 1, properties="KEYS\x01é").command(b"body"), ACCOUNT)
    frames = encode_frame(replace(command, binary=is_binary)) * 3
    rules = PlainRules(len, 100, 0, frozenset(), "ours")
    vouch = voucher(ACCOUNT.access_key, ACCOUNT.secret_key)
    compiled = importlib.import_module("txrocket.loops.compiled")
    end, records, _ = compiled.take_sends(frames[:-1], 0, rules, NO_HOST, NO_HOST, vouch)
    assert end == len(frames) * 2 // 3
    assert [record.properties["KEYS"] for record in records] == ["é"] * 2


@thorough
@given(
    st.lists(records, max_size=5),
    *(st.integers(0, most) for most in (2**62, 900, 2**62, 1)),
)
def test_laying_out(some, position, room, now_ms, start):
    twins.on_records(some, position, room, now_ms, start)


@thorough
@given(st.lists(records, max_size=4), st.integers(-8, 900), st.data())
def test_a_copied_log(some, room, data):
    laid = twins.on_records(some, position=4096)[0]
    assert twins.on_copied_log(laid, 4096, 2**30)[0] == len(laid)
    twins.on_copied_log(data.draw(damaged(st.just(laid))), 4096, room)


def plain_record(body=b"", **properties):
    return Record("T", 0, body, properties, 0, 0, 0, NO_HOST, NO_HOST)


@pytest.mark.parametrize(
    ("value", "said"),
    [("x" * 32765, None), ("x" * 32766, "32768 bytes"), ("\0" * 511, None), ("\0" * 512, "NUL")],
    ids=["longest", "too long", "most zeros", "too many zeros"],
)
def test_properties_at_their_limits(value, said):
    outcome = twins.on_records([plain_record(a=value)])
    assert said in outcome if said else isinstance(outcome, tuple)


def test_the_checksum_of_every_length():
    noise = random.Random(0).randbytes(70_000)
    twins.on_records([plain_record(noise[:size]) for size in (*range(200), 4096, 70_000)])


@thorough
@given(st.lists(records, max_size=8), st.integers(0, 3), st.integers(1, 12))
def test_keys(some, skipped, capacity):
    twins.on_keys(some, skipped, capacity)


def test_the_key_whose_hash_has_no_absolute_value():
    assert java_hash("T#DWIECHC") == -(2**31)
    assert twins.on_keys([plain_record(KEYS="DWIECHC")])[3][:4] == bytes(4)


@given(st.lists(st.tuples(int32s, st.booleans(), st.booleans(), st.lists(records, min_size=1))))
def test_receipts_are_the_frames_that_a_command_would_make(sends):
    tickets = b"".join(TICKET.pack(n, len(its), *how) for n, *how, its in sends)
    stored = [record for *_, its in sends for record in its]
    twins.agree(lambda twin: twin.join_ids("7F", stored))
    frames = twins.agree(lambda twin: twin.fill_receipts(twins.FORM, tickets, stored))

    def receipt(opaque, is_binary, its):
        fields = {
            "msgId": plain.join_ids(twins.HOSTS[0].hex().upper(), its),
            "queueId": str(its[0].queue_id),
            "queueOffset": str(its[0].queue_offset),
            "MSG_REGION": "100%d é",
        }
        return encode_frame(Command(0, fields, opaque=opaque, flag=RESPONSE, binary=is_binary))

    assert frames == b"".join(receipt(n, *rest) for n, is_oneway, *rest in sends if not is_oneway)


@thorough
@given(damaged(joined(encode_record, records)), st.integers(1, 3), st.integers(0, 500))
def test_sifting(data, max_count, max_bytes):
    twins.on_sifting(data, max_count, max_bytes)


@thorough
@given(st.lists(bodies, max_size=12), st.data())
def test_pulls(some, data):
    stored = [plain_record(body, TAGS="ab"[len(body) % 2]) for body in some]
    log, grown, _ = twins.on_records(stored)
    entries = bytes(grown[0][1]) if grown else b""
    spoiled = data.draw(damaged(st.just(entries)))
    twins.on_pull(
        spoiled[: len(spoiled) // 20 * 20] + entries[:20],
        data.draw(damaged(st.just(log))),
        data.draw(st.sampled_from([None, frozenset({ord("a")})])),
        *data.draw(st.tuples(*(st.integers(1, most) for most in (12, 2000, 2000, 200)))),
    )
