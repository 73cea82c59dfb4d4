"""What the inner loops are told about sends that need nothing but to be stored, and give back."""

import struct
from collections.abc import Callable
from typing import Final

import msgspec

from txrocket.wire.codes import VERSION
from txrocket.wire.frames import ONEWAY, RESPONSE, Command, binary_fields, encode_head
from txrocket.wire.requests import Send, SendBatch, SendV2

SEND_KINDS: Final = {kind.code: kind for kind in (SendV2, Send, SendBatch)}

# All that is kept of a send for its answer: its request number, how many records it has become,
# whether it is one-way, and whether its header is binary.
TICKET: Final = struct.Struct(">ii??")

# Is given a send's access key, the bytes that its signature covers and that signature.
Vouch = Callable[[str, bytes, str], bool]


class PlainRules(msgspec.Struct, gc=False):
    """Which sends are plain."""

    queue_count: Callable[[str], int]  # of a topic that takes them, and else 0
    max_body_bytes: int
    unusual_flags: int
    unusual_properties: frozenset[str]
    cluster: str


class ReceiptForm(msgspec.Struct, gc=False):
    """What all receipts of one status and store host have in common."""

    host: bytes  # in hexadecimal, as each offset id begins
    # The ids, the queue, the queue offset and the request number go between these five.
    json_pieces: tuple[bytes, ...]
    binary_start: bytes  # up to the request number
    binary_end: bytes  # the last of the fields

    @classmethod
    def of(cls, code: int, store_host: bytes, last_fields: dict[str, str]) -> "ReceiptForm":
        pieces = (
            b'{"code":%d,"extFields":{"msgId":"' % code,
            b'","queueId":"',
            b'","queueOffset":"',
            b'",%b,"flag":%d,"language":"PYTHON","opaque":'
            % (msgspec.json.encode(last_fields)[1:], RESPONSE),
            b',"version":%d}' % VERSION,
        )
        binary_start = encode_head(Command(code, binary=True))[8:13]
        return cls(
            store_host.hex().upper().encode(), pieces, binary_start, binary_fields(last_fields)
        )


def requests_of(tickets: bytes) -> list[Command]:
    """Enough of each to refuse it."""
    return [
        Command(SendV2.code, opaque=opaque, flag=ONEWAY * is_oneway, binary=is_binary)
        for opaque, _, is_oneway, is_binary in TICKET.iter_unpack(tickets)
    ]
