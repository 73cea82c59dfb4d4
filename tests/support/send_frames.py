"""Frames of sends as each kind of client writes them, and as none does."""

import json
import random
import struct

from txrocket import Credentials
from txrocket.wire.frames import Command, encode_frame
from txrocket.wire.records import BatchEntry, encode_batch
from txrocket.wire.requests import Send, SendBatch, SendV2
from txrocket.wire.signing import sign

ACCOUNT = Credentials("shop-key", "shop-secret")

_TEXTS = [
    *("077", "1234567890", "a b", "", "\0", '"\\/', "\n\t\r"),
    *("é钥", "\U0001f680", "\x7f\x80\u07ff\u0800"),
]
_NAMES = ["TAGS", "KEYS", "UNIQ_KEY", "WAIT", "CLUSTER", "own", "é"]
_NUMBERS = [
    *("0", "1", "-1", "-0", "01", "+1", "1.0", "1e0", " 1", "", "-", "null", "true", "True"),
    *map(str, (2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 10**18 - 1, 2**63 - 1, 2**63)),
]
_SPLINTERS = [
    *(b'"', b"\\", b",", b"}", b"{", b":", b" ", b"\n", b"\0", b"\xff", b"\xc3", b"-", b"0"),
    *(b"\\u00", b"\\ud83d", b"\\u00E9", b'"code":10,', b'"e":"1",', b'"flag":1,', b'"body":"x",'),
    *(b'"extFields":{},', b'"remark":null,', b'"opaque":2147483648,', b'"b":"Shut!",'),
]


def framed(header, body, is_binary=False):
    mark = len(header) | is_binary << 24
    return struct.pack(">II", 4 + len(header) + len(body), mark) + header + body


def some_sends(chance: random.Random):
    """A few frames, most of them plain sends."""
    return b"".join(_frame(chance, _send(chance)) for _ in range(chance.randint(1, 4)))


def spoiled(chance, data):
    at = chance.randrange(len(data) + 1)
    new = chance.choice([b"", chance.randbytes(1), chance.choice(_SPLINTERS)])
    return data[:at] + new + data[at + chance.choice([0, 0, 1, 1, 4]) :]


def _properties(chance):
    names = chance.sample(_NAMES, chance.randint(0, 4)) + ["DELAY"] * (chance.random() < 0.03)
    return {name: chance.choice(_TEXTS) if chance.random() < 0.2 else "v" for name in names}


def _send(chance):
    kind, body = chance.choice([Send, SendV2, SendV2, SendBatch]), chance.randbytes(20)
    if is_batch := kind is SendBatch or chance.random() < 0.1:
        entries = [BatchEntry(7, body, _properties(chance)) for _ in range(chance.randint(0, 3))]
        body = encode_batch(entries)
        body = spoiled(chance, body) if chance.random() < 0.1 else body
    command = kind(
        "shop",
        chance.choice(["Open"] * 9 + ["Too", "Shut!"]),
        chance.choice([0, 1, 2] * 9 + [-1, 3, 4]),
        sys_flag=chance.choice([0] * 9 + [1, 4, -5]),
        born_timestamp=chance.getrandbits(42),
        flag=chance.randint(-5, 5),
        properties="\x02".join(map("\x01".join, _properties(chance).items())),
        batch=is_batch,
    ).command(body)
    fields = command.fields
    if chance.random() < 0.1:
        fields[chance.choice(list(fields))] = chance.choice(_NUMBERS)
    if chance.random() < 0.1:
        del fields[chance.choice(list(fields))]
    if chance.random() < 0.2:
        fields[chance.choice(["n", "l", "", "é", "forwardedFrom", "_UNIQUE_KEY_QUERY"])] = "5"
    command.opaque, command.flag = chance.randint(-9, 2**31 - 1), chance.choice([0] * 9 + [1, 2])
    return sign(command, chance.choice([ACCOUNT] * 20 + [None, Credentials("shop-key", "wrong")]))


def _frame(chance, command: Command):
    command.binary = chance.random() < 0.3
    header = encode_frame(command)[8 : -len(command.body) or None]
    if not command.binary and chance.random() < 0.5:
        values = json.loads(header)
        if chance.random() < 0.5:  # as the C++ client does
            fields = values["extFields"]
            fields |= {name: int(text) for name, text in fields.items() if text.isdecimal()}
        values["serializeTypeCurrentRPC"] = "JSON"
        header = json.dumps(values, separators=(",", ":")).encode() + chance.choice([b"", b"\n"])
    while chance.random() < 0.15:
        header = spoiled(chance, header)
    return framed(header, command.body, command.binary)
