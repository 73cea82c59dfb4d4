import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire.errors import BadRequest, Malformed
from txrocket.wire.frames import MAX_FRAME_BYTES, Command, encode_frame, frame_json
from txrocket.wire.requests import Pull, read_request

INT32 = st.integers(-(2**31), 2**31 - 1)
COMMANDS = st.builds(
    Command,
    code=st.integers(-(2**15), 2**15 - 1),
    fields=st.dictionaries(st.text(max_size=8), st.text(max_size=20), max_size=4),
    body=st.binary(max_size=50),
    remark=st.none() | st.text(min_size=1, max_size=20),
    opaque=INT32,
    flag=st.integers(0, 3),
    version=st.integers(0, 1000),
    language=st.sampled_from(["JAVA", "GO", "PYTHON", "NODE_JS"]),
    binary=st.booleans(),
)


def decode(data):
    return FrameDecoder().feed(data)


@given(st.lists(COMMANDS, max_size=4), st.integers(1, 200))
def test_commands_round_trip_in_pieces_of_any_size(commands, size):
    stream, decoder = b"".join(map(encode_frame, commands)), FrameDecoder()
    pieces = (stream[at : at + size] for at in range(0, len(stream), size))
    assert [command for piece in pieces for command in decoder.feed(piece)] == commands


@given(COMMANDS, st.data())
def test_a_damaged_frame_is_refused_or_read_but_never_crashes(command, data):
    frame = bytearray(encode_frame(command))
    frame[data.draw(st.integers(0, len(frame) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert len(decode(bytes(frame))) <= 1
    except Malformed as error:
        assert str(error)  # noqa: PT017


def test_fields_are_written_as_strings_without_white_space():
    header = encode_frame(Pull("Orders", 1, "billing", 5).command())[8:]
    assert b" " not in header
    assert json.loads(header)["extFields"]["queueOffset"] == "5"


def test_a_header_as_loose_as_java_allows_is_read():
    header = b'{"code":10,"language":1,"remark":null,"extFields":{"a":5,"b":true,"c":null},"x":[]}'
    (command,) = decode(frame_json(header))
    assert (command.language, command.fields) == ("CPP", {"a": "5", "b": "true"})


def test_a_header_cannot_pass_for_the_other_encoding_or_bring_a_body():
    (command,) = decode(frame_json(b'{"code":1,"binary":true,"body":"aGk="}'))
    assert (command.binary, command.body) == (False, b"")


@pytest.mark.parametrize(
    "start",
    [
        struct.pack(">II", MAX_FRAME_BYTES - 3, 2),
        struct.pack(">iI", -1, 2),
        struct.pack(">II", 10, 7),
        struct.pack(">II", 2**23, 2**22 + 1),
        struct.pack(">II", 10, 2 << 24),
        b"GET / HTTP/1.1\r\n",
    ],
)
def test_an_impossible_frame_is_refused_by_its_first_bytes(start):
    with pytest.raises(Malformed):
        decode(start)


@pytest.mark.parametrize("header", [b"", b"{", b"[]", b"{}", b'{"code":"x"}', b"[" * 100_000])
def test_a_header_that_does_not_parse_is_refused(header):
    with pytest.raises(Malformed):
        decode(frame_json(header))


def test_the_largest_frame_is_written_and_one_byte_more_is_not():
    room = MAX_FRAME_BYTES - len(encode_frame(Command(1)))
    assert len(decode(encode_frame(Command(1, body=bytes(room))))[0].body) == room
    with pytest.raises(Malformed):
        encode_frame(Command(1, body=bytes(room + 1)))


@pytest.mark.parametrize("queue_id", ["x", "", "1.5", str(2**31), None])
def test_a_bad_or_missing_field_is_named(queue_id):
    command = Pull("Orders", 1, "billing", 5).command()
    del command.fields["queueId"]
    if queue_id is not None:
        command.fields["queueId"] = queue_id
    with pytest.raises(BadRequest, match="queueId"):
        read_request(command, Pull)
