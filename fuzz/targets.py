"""Each target takes any bytes. It may refuse them with the error it documents, and no other."""

import functools
import json
import random
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fuzz import grpc_targets
from tests.support import twins
from tests.support.broker import ROOT, Rig
from tests.support.disk import SimulatedDisk
from tests.support.logs import no_traceback_logged
from tests.support.popping import batch_ack, mode_request, pop_request
from tests.support.send_frames import some_sends
from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.filter.sql import SqlError, compile_sql
from txrocket.filter.tags import tag_codes
from txrocket.loops import loops
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.settings.sources import read_conf_file
from txrocket.wire import bodies, fastjson, leniency, pop_requests
from txrocket.wire import requests as r
from txrocket.wire.addresses import log_offset_of_id, split_address
from txrocket.wire.entries import QUEUE_ENTRY
from txrocket.wire.errors import BadRequest, IllegalMessage, Malformed
from txrocket.wire.frames import Command, encode_frame
from txrocket.wire.pop import AssignmentQuery
from txrocket.wire.properties import format_properties, parse_properties
from txrocket.wire.recall import message_id_in_handle
from txrocket.wire.records import decode_batch, decode_record, is_intact, log_offset_of
from txrocket.wire.registration import decode_registration

RECORDED = Path(__file__).parent.parent / "tests/wire/data/frames.jsonl"


def recorded_frames() -> list[bytes]:
    return [bytes.fromhex(json.loads(line)["hex"]) for line in RECORDED.read_bytes().splitlines()]


def recorded_commands() -> list[Command]:
    return FrameDecoder().feed(b"".join(recorded_frames()))


def recorded_bodies() -> list[bytes]:
    return [command.body for command in recorded_commands() if command.body]


def frames(data: bytes) -> None:
    def decode(piece_bytes: int) -> list[Command | None]:
        decoder, commands = FrameDecoder(), []
        try:
            for at in range(0, len(data), piece_bytes):
                commands += decoder.feed(data[at : at + piece_bytes])
        except Malformed:
            return [None]
        return commands

    commands = decode(len(data) + 1)
    assert commands == decode(61)
    for command in filter(None, commands):
        assert FrameDecoder().feed(encode_frame(command))


def json_bodies(data: bytes) -> None:
    for shape in (dict, bodies.HeartbeatData, bodies.Route, bodies.ConsumerOffsets):
        with suppress(Malformed):
            fastjson.decode(data, shape)
    for request_shape in (bodies.HeartbeatData, bodies.GroupChanges, bodies.TopicChanges):
        with suppress(Malformed):
            assert fastjson.encode(leniency.decode(data, request_shape))
    for body, compressed in ((data, False), (data, True), (zlib.compress(data, 0), True)):
        with suppress(Malformed):
            decode_registration(body, compressed)


def body_seeds() -> Iterator[bytes]:
    for command in recorded_commands():
        yield (
            zlib.decompress(command.body)
            if command.fields.get("compressed") == "true"
            else command.body
        )


def records(data: bytes) -> None:
    with suppress(Malformed):
        loops.decode_records(data)
    if is_intact(data, int.from_bytes(data[28:36], "big")):
        decode_record(data)
    with suppress(IllegalMessage):
        decode_batch(data)
    text = data.decode(errors="replace")
    properties = parse_properties(text)
    assert parse_properties(format_properties(properties)) == properties
    log_offset_of_id(text)
    with suppress(Malformed):
        split_address(text)
    with suppress(BadRequest):
        message_id_in_handle(text)


def filters(data: bytes) -> None:
    expression, _, value = data.decode(errors="replace").partition("\0")
    tag_codes(expression)
    with suppress(SqlError):
        compile_sql(expression).matches({"a": value, "b": "5", "s": "abc"})


FILTER_SEEDS = [
    b"a BETWEEN 1 AND 9L OR NOT (s IN ('a', 'it''s')) /* c */\x005",
    b"a >= -1.5e3 AND b NOT BETWEEN .5 AND 3000000000 -- c\n\x000x1.8p1f",
    b"a IS NOT NULL AND a <> TRUE AND s NOT IN ('x') AND a < b\x00-Infinity",
    b"paid || refunded",
]


def conf(data: bytes) -> None:
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        config = BrokerConfig()
        with suppress(StartError):
            config.apply(read_conf_file(file.name))
            config.as_properties()


def conf_seeds() -> Iterator[bytes]:
    yield from BrokerConfig().as_properties().splitlines(keepends=True)
    yield b"\xef\xbb\xbf# c\r\nstorePathRootDir : a\\b\\u0041\\\r\nnamesrvAddr=a:1;\\\n [::1]:2\n"


SMALL = {"mappedFileSizeCommitLog": 2048, "maxHashSlotNum": 4, "maxIndexNum": 8}


@functools.cache
def used_store() -> tuple[SimulatedDisk, list[Path]]:
    """With some of everything, part checkpointed and part not, and the paths of its files."""
    rig = Rig(**SMALL)
    for _ in range(2):
        rig.advance(10)
        rig.client.send_numbered(4, KEYS="key")
        rig.client.send(DELAY="1")
        rig.client.send(TIMER_DELAY_SEC="9")
        rig.client.decide(rig.client.send_half())
        rig.client.send_half()
        rig.client.commit(2)

    def files(folder: Path) -> Iterator[Path]:
        for path in (folder / name for name in rig.disk.names(folder)):
            yield from files(path) if rig.disk.size(path) is None else [path]

    return rig.disk, list(files(ROOT))


EDIT = struct.Struct(">BHB")


def store(data: bytes) -> None:
    """The input is a list of edits to a store's files, which is then opened and read."""
    original, paths = used_store()
    disk = original.after_kill()
    while len(data) >= EDIT.size:
        number, position, length = EDIT.unpack_from(data)
        patch, data = data[EDIT.size :][: length % 16], data[EDIT.size + length % 16 :]
        path = paths[number % len(paths)]
        if size := disk.size(path):
            if length == 0:
                disk.remove(path)
            elif length == 16:
                disk.open(path).resize(position % size)
            else:
                disk.overwrite(path, position % size, patch[: size - position % size])
    with no_traceback_logged(), suppress(StartError):
        rig = Rig(disk, 1_800_000_100, transactionCheckInterval=1000, **SMALL)
        rig.client.join_producers()
        rig.advance(1.5)
        rig.client.pull()
        rig.client.by_key("key")
        rig.stop()


def store_seeds() -> Iterator[bytes]:
    return (EDIT.pack(number, 30, 2) + b"17" for number in range(len(used_store()[1])))


def requests(data: bytes) -> None:
    """The input is a code, NUL-separated fields and a body, so that most mutations get through."""
    code, _, rest = data.partition(b"\0")
    header, _, body = rest.partition(b"\0\0")
    words = header.decode(errors="replace").split("\0")
    if not (code.isdigit() and len(code) < 7):
        return
    command = Command(int(code), dict(zip(words[::2], words[1::2], strict=False)), body)
    with no_traceback_logged():
        rig = Rig(used_store()[0].after_kill(), 1_800_000_100, **SMALL)
        rig.client.begin(pop_request(2, hidden_s=1, group="billing"))  # so that a handle can fit
        rig.settle()
        rig.client.begin(command)
        rig.advance(1.5)
        rig.client.hang_up()
        rig.stop()


def _pop_commands() -> list[Command]:
    rig, place = (
        Rig(used_store()[0].after_kill(), 1_800_000_100, **SMALL),
        ("Orders", -1, "billing"),
    )
    job = rig.client.pop(2, group="billing")[0]
    query = fastjson.encode(AssignmentQuery("Orders", "billing", "c1"))
    plain = [
        *(pop_request(wait_s=1, group="billing", order=True, exp="a"), job.ack(), job.change(1)),
        *(pop_requests.Peek(*place), pop_requests.Notification(*place, 500)),
    ]
    with_bodies = batch_ack([job]), mode_request(), (pop_requests.QueryAssignment(), query)
    return [q.command() for q in plain] + [q.command(body) for q, body in with_bodies]


def request_seeds() -> Iterator[bytes]:

    unrecorded = [
        *(r.ListTimers(), r.CancelTimer("Orders", "0" * 32), r.RecallMessage("Orders", "djE=")),
        *(r.ResumeCheck("0" * 32), r.GetProgress("billing"), r.DeleteTopic("Orders")),
        *(r.ResetOffsets("Orders", "billing", 0), r.SearchOffset("Orders", 0, 5)),
        *(r.GetTopicStats("Orders"), r.DeleteGroup("billing", True), r.SendBack(0, "billing")),
        r.SendV2("shop", "Orders", 0, properties="TIMER_DELAY_MS\x01500"),
    ]
    commands = [c for c in recorded_commands() if not c.flag & 1] + [
        q.command() for q in unrecorded
    ]
    commands.append(r.UpdateGroup().command(fastjson.encode(bodies.GroupConfig("billing"))))
    commands += _pop_commands()
    for command in commands:
        words = [str(command.code), *(word for pair in command.fields.items() for word in pair)]
        yield "\0".join(words).encode() + b"\0\0" + command.body


def loop_seeds() -> Iterator[bytes]:
    yield from recorded_frames() + recorded_bodies()
    for frames in map(some_sends, [random.Random(0)] * 300):
        yield frames
        body_at, end = 8 + int.from_bytes(frames[5:8], "big"), 4 + int.from_bytes(frames[:4], "big")
        yield frames[8:body_at] + b"\xfe\xfe" + frames[body_at:end]
    for record in (body for body in recorded_bodies() if is_intact(body, log_offset_of(body))):
        yield QUEUE_ENTRY.pack(20, len(record), 0) + record


TARGETS: dict[str, tuple[Callable[[bytes], None], Callable[[], Iterable[bytes]]]] = {
    "frames": (frames, recorded_frames),
    "bodies": (json_bodies, body_seeds),
    "records": (records, recorded_bodies),
    "filters": (filters, lambda: FILTER_SEEDS),
    "conf": (conf, conf_seeds),
    "store": (store, store_seeds),
    "requests": (requests, request_seeds),
    "loops": (twins.on_any_bytes, loop_seeds),
    "http2": (grpc_targets.http2, grpc_targets.http2_seeds),
    "calls": (grpc_targets.calls, grpc_targets.call_seeds),
}
