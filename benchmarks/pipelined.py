"""Single sends from one raw socket, many in flight, at little cost to the machine."""

import itertools
import os
import socket
import struct
import time

import msgspec
from msgspec.structs import replace

from benchmarks.workload import BODY_BYTES, QUEUES, Outcome
from interop.harness import probe
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire.frames import encode_frame

MOST_IN_FLIGHT = 384
BURST = 128

_SEND_MESSAGE_V2 = 310
# Serial numbers have ten digits, as has this stand-in, so that frames keep their length.
_SERIAL_STAND_IN = 2_111_111_111
_serials = itertools.count(1_000_000_000)
_LENGTHS = struct.Struct(">II")


class _ResponseHeader(msgspec.Struct):
    code: int


_decode_header = msgspec.json.Decoder(_ResponseHeader).decode


def send_pipelined(
    broker: str, topic: str, seconds: float, queues: int = QUEUES, is_binary: bool = False
) -> Outcome:
    body = os.urandom(BODY_BYTES)
    templates = [_head_template(topic, queue_id, body, is_binary) for queue_id in range(queues)]
    unread = bytearray()
    in_flight = succeeded = failed = 0
    with probe.connect(broker, timeout_s=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        started = time.perf_counter()
        while (sending := time.perf_counter() - started < seconds) or in_flight:
            if sending and in_flight + BURST <= MOST_IN_FLIGHT:
                serials = itertools.islice(_serials, BURST)
                if is_binary:
                    heads = [templates[n % queues] % (n.to_bytes(4, "big"), n, n) for n in serials]
                else:
                    heads = [templates[n % queues] % (n, n, n) for n in serials]
                connection.sendall(body.join(heads) + body)
                in_flight += BURST
                continue
            if not (data := connection.recv(256 * 1024)):
                raise ConnectionError("the broker closed the connection")
            unread += data
            codes = _take_response_codes(unread)
            successes = codes.count(0)
            in_flight -= len(codes)
            succeeded += successes
            failed += len(codes) - successes
        return Outcome(succeeded, failed, time.perf_counter() - started)


def _head_template(topic: str, queue_id: int, body: bytes, is_binary: bool) -> bytes:
    """A frame up to its body, with gaps for the key, the unique key and the request number."""
    properties = {
        "KEYS": f"order-{_SERIAL_STAND_IN}",
        "UNIQ_KEY": f"7F00000100000000000000{_SERIAL_STAND_IN}",
        "WAIT": "true",
        "TAGS": "paid",
    }
    fields = {
        "a": "load",
        "b": topic,
        "c": "TBW102",
        "d": QUEUES,
        "e": queue_id,
        "f": 0,
        "g": time.time_ns() // 1_000_000,
        "h": 0,
        "i": "\x02".join(f"{name}\x01{value}" for name, value in properties.items()),
        "j": 0,
        "k": "false",
        "m": "false",
    }
    frame = probe.encode_request(_SEND_MESSAGE_V2, fields, body, opaque=_SERIAL_STAND_IN)
    if is_binary:
        frame = encode_frame(replace(FrameDecoder().feed(frame)[0], binary=True))
    head = frame[: -len(body)].replace(b"%", b"%%").replace(b"%d" % _SERIAL_STAND_IN, b"%d")
    return head.replace(_SERIAL_STAND_IN.to_bytes(4, "big"), b"%b")


def _take_response_codes(unread: bytearray) -> list[int]:
    """Remove the whole frames from `unread`, and return their codes."""
    codes = []
    start = 0
    while start + _LENGTHS.size <= len(unread):
        frame_length, header_length = _LENGTHS.unpack_from(unread, start)
        end = start + 4 + frame_length
        if end > len(unread):
            break
        header_start = start + _LENGTHS.size
        if header_length >> 24:  # the mark of a binary header, which begins with the code
            codes.append(unread[header_start] << 8 | unread[header_start + 1])
        else:
            codes.append(_decode_header(unread[header_start : header_start + header_length]).code)
        start = end
    del unread[:start]
    return codes
