"""Frames that no well-behaved library would send, made with the library's own frame classes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jh2.hpack import Decoder, Encoder
from jh2.hyperframe import frame as f

from txrocket.grpc.http2 import ErrorCode, Http2, Violation, header_block

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + f.SettingsFrame().serialize()
BLOCK = Encoder().encode([(":path", "/a"), ("x-long", "y" * 50)])
HEADERS = {b":path": b"/a", b"x-long": b"y" * 50}
OPENING = f.HeadersFrame(1, BLOCK, flags=["END_HEADERS"])
INITIAL_WINDOW = f.SettingsFrame.INITIAL_WINDOW_SIZE


class Ear:
    def __init__(self, preface=PREFACE):
        self.heard, self.http = [], Http2(self)
        self.http.feed(preface)
        self.said()

    def stream_opened(self, *what):
        self.heard.append(what)

    stream_data = stream_reset = stream_opened

    def windows_widened(self):
        pass

    def feed(self, *frames):
        self.http.feed(
            b"".join(each if isinstance(each, bytes) else each.serialize() for each in frames)
        )

    def said(self):
        data, frames = memoryview(b"".join(self.http.output)), []
        self.http.output.clear()
        while data:
            frame, size = f.Frame.parse_frame_header(data[:9])
            frame.parse_body(data[9 : 9 + size])
            frames.append(frame)
            data = data[9 + size :]
        return frames


def raw(kind, body, flags=0, stream=1):
    return len(body).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + body


@given(st.integers(1, 40))
def test_padding_priorities_continuations_and_unknown_frames_however_they_are_cut(piece):
    frames = [
        f.HeadersFrame(1, BLOCK[:7], flags=["PADDED", "PRIORITY"], pad_length=3, depends_on=5),
        f.ContinuationFrame(1, BLOCK[7:20]),
        f.ContinuationFrame(1, BLOCK[20:], flags=["END_HEADERS"]),
        f.PriorityFrame(1, depends_on=3),
        f.DataFrame(1, b"one", flags=["PADDED"], pad_length=9),
        f.DataFrame(1, b"two", flags=["END_STREAM"]),
    ]
    ear, data = Ear(b""), PREFACE + raw(77, b"new") + b"".join(x.serialize() for x in frames)
    for at in range(0, len(data), piece):
        ear.feed(data[at : at + piece])
    assert ear.heard == [(1, HEADERS), (1, b"one", False), (1, b"two", True)]
    assert ear.said()[-1].window_increment == 10  # the padding costs no window


def test_trailers_end_a_request():
    (ear := Ear()).feed(OPENING, f.HeadersFrame(1, b"", flags=["END_HEADERS", "END_STREAM"]))
    assert ear.heard == [(1, HEADERS), (1, b"", True)]


def test_what_crosses_our_reset_is_ignored():
    (ear := Ear()).feed(OPENING)
    ear.http.reset(1, ErrorCode.CANCEL)
    ear.feed(f.DataFrame(1, b"late"), f.WindowUpdateFrame(1, 5), f.RstStreamFrame(1), OPENING)
    assert (ear.heard, [type(each) for each in ear.said()]) == ([(1, HEADERS)], [f.RstStreamFrame])


def test_a_ping_is_answered_and_its_answer_is_not():
    (ear := Ear()).feed(f.PingFrame(0, b"12345678"), f.PingFrame(0, b"87654321", flags=["ACK"]))
    assert [(each.opaque_data, "ACK" in each.flags) for each in ear.said()] == [(b"12345678", True)]


def test_a_change_of_the_first_window_applies_to_open_streams_and_can_overdraw_them():
    (ear := Ear()).feed(f.SettingsFrame(0, {INITIAL_WINDOW: 10}), OPENING)
    sent = [ear.http.send_data(1, bytes(100), 0)]
    for frame in (f.SettingsFrame(0, {INITIAL_WINDOW: 4}), f.WindowUpdateFrame(1, 9)):
        ear.feed(frame)
        sent.append(ear.http.send_data(1, bytes(100), 0))
    assert sent == [10, 0, 3]


def test_the_connections_window_bounds_all_streams_together():
    (ear := Ear()).feed(f.SettingsFrame(0, {INITIAL_WINDOW: 1 << 20}), OPENING)
    ear.said()
    assert [ear.http.send_data(1, bytes(100_000), 0) for _ in "ab"] == [65_535, 0]
    assert [len(each.data) for each in ear.said()] == [16_384, 16_384, 16_384, 16_383]


def test_our_headers_suit_a_client_that_keeps_no_table():
    (ear := Ear()).feed(OPENING)
    for _ in range(2):
        ear.http.send_headers(1, header_block({b"grpc-status": b"0"}))
    (decoder := Decoder()).max_allowed_table_size = 0
    assert [decoder.decode(each.data) for each in ear.said()] == [[("grpc-status", "0")]] * 2


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([b"\xff\xff\xff\0\0\0\0\0\1"], ErrorCode.FRAME_SIZE_ERROR),  # on its first bytes
        ([raw(6, b"short", stream=0)], ErrorCode.FRAME_SIZE_ERROR),
        ([raw(4, b"12345", stream=0)], ErrorCode.FRAME_SIZE_ERROR),
        ([f.DataFrame(3, b"x")], ErrorCode.PROTOCOL_ERROR),
        ([raw(0, b"\x05abc", flags=8)], ErrorCode.PROTOCOL_ERROR),
        ([f.HeadersFrame(2, b"", flags=["END_HEADERS"])], ErrorCode.PROTOCOL_ERROR),
        ([f.ContinuationFrame(1, b"")], ErrorCode.PROTOCOL_ERROR),
        ([f.HeadersFrame(3, b""), f.PingFrame(0)], ErrorCode.PROTOCOL_ERROR),
        ([raw(5, bytes(4))], ErrorCode.PROTOCOL_ERROR),
        ([raw(8, bytes(4))], ErrorCode.PROTOCOL_ERROR),
        ([f.WindowUpdateFrame(0, 2**31 - 1)], ErrorCode.FLOW_CONTROL_ERROR),
        ([f.SettingsFrame(0, {INITIAL_WINDOW: 2**31})], ErrorCode.FLOW_CONTROL_ERROR),
        ([f.DataFrame(1, bytes(16_384))] * 4, ErrorCode.FLOW_CONTROL_ERROR),
        ([f.HeadersFrame(3, b"\xff\x7f", flags=["END_HEADERS"])], ErrorCode.COMPRESSION_ERROR),
        ([f.HeadersFrame(3, b"\xbe" * 900, flags=["END_HEADERS"])], ErrorCode.ENHANCE_YOUR_CALM),
        (
            [f.HeadersFrame(3, b""), *[f.ContinuationFrame(3, bytes(9000))] * 2],
            ErrorCode.ENHANCE_YOUR_CALM,
        ),
    ],
)
def test_violations(frames, code):
    (ear := Ear()).feed(OPENING)
    with pytest.raises(Violation) as raised:
        ear.feed(*frames)
    assert raised.value.code == code
