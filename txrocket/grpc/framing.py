"""What gRPC adds to HTTP/2: a prefix before each message, a time-out, and a closing status."""

import re
import struct
from collections.abc import Iterator
from typing import Final
from urllib.parse import quote

from txrocket._errors import RocketError
from txrocket.grpc.http2 import header_block
from txrocket.wire.grpc_codes import GrpcStatus

PREFIX: Final = struct.Struct(">?I")  # whether the message is compressed, and its length

REPLY_HEADERS: Final = header_block({b":status": b"200", b"content-type": b"application/grpc"})
SUCCESS_TRAILERS: Final = header_block({b"grpc-status": b"0"})
NOT_GRPC_HEADERS: Final = header_block({b":status": b"415"})

_MAX_REASON_LENGTH: Final = 500  # so that trailers fit in a frame
_TIMEOUT: Final = re.compile(rb"([0-9]{1,8})([HMSmun])")
_UNITS_S: Final = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}


class CallFailed(RocketError):
    """Ends a call with a status of gRPC's own."""

    def __init__(self, status: GrpcStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def framed(message: bytes) -> bytes:
    return PREFIX.pack(False, len(message)) + message


def unframed(body: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(body):
        end = start + PREFIX.size + PREFIX.unpack_from(body, start)[1]
        yield body[start + PREFIX.size : end]
        start = end


def read_timeout_s(header: bytes) -> float:
    if not (match := _TIMEOUT.fullmatch(header)):
        raise CallFailed(GrpcStatus.INVALID_ARGUMENT, "grpc-timeout is not a number and a unit")
    return int(match[1]) * _UNITS_S[match[2]]


def failure_trailers(status: GrpcStatus, reason: str) -> bytes:
    text = quote(reason[:_MAX_REASON_LENGTH], " ,:;'()/")
    return header_block({b"grpc-status": b"%d" % status, b"grpc-message": text.encode()})
