"""The values that programs hand to a client and get back from it."""

import enum
from collections.abc import Iterable, Mapping
from datetime import datetime
from os import PathLike
from typing import NamedTuple

import attrs

from txrocket import _typed


def _as_bytes(body: "bytes | bytearray | memoryview | str | _typed.Model") -> bytes:
    if isinstance(body, str):
        return body.encode()
    try:
        return bytes(memoryview(body))  # type: ignore[arg-type]
    except TypeError:
        if _typed.is_model(type(body)):
            return _typed.encode(body)
        raise


def _as_keys(keys: Iterable[str] | str) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else tuple(keys)


@attrs.define
class Message:
    """One to send. A `body` given as text is encoded as UTF-8, and a typed object as JSON."""

    topic: str
    body: bytes = attrs.field(converter=_as_bytes)
    tag: str | None = attrs.field(default=None, kw_only=True)
    keys: tuple[str, ...] = attrs.field(default=(), converter=_as_keys, kw_only=True)
    properties: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    delay_level: int = attrs.field(default=0, kw_only=True)
    deliver_at: datetime | None = attrs.field(default=None, kw_only=True)


class Queue(NamedTuple):
    """Queues sort as Java sorts them, which sharing a group with Java consumers depends on."""

    topic: str
    broker: str
    id: int


class SendStatus(enum.Enum):
    """With any of them the broker has stored the message. Only OK says that it is safe."""

    OK = 0
    FLUSH_DISK_TIMEOUT = 10
    SLAVE_NOT_AVAILABLE = 11
    FLUSH_SLAVE_TIMEOUT = 12


class SendResult(NamedTuple):
    status: SendStatus
    message_id: str
    offset_message_id: str
    queue: Queue
    queue_offset: int


@attrs.frozen
class Sql:
    """A subscription by an SQL92 expression over properties, in place of one by tags."""

    expression: str


@attrs.frozen
class Credentials:
    access_key: str
    secret_key: str = attrs.field(repr=False)
    security_token: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class Tls:
    """By default a server must be trusted by the system and match the address dialled."""

    ca_file: str | PathLike[str] | None = None
    server_name: str | None = None  # to expect in place of the address
    certificate_file: str | PathLike[str] | None = None  # ours, in PEM
    key_file: str | PathLike[str] | None = None  # unless the key is in `certificate_file`
    key_password: str | None = attrs.field(default=None, repr=False)
    verify: bool = True
