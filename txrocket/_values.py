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
    """A message to send.

    Args:
        topic: The topic to send it to.
        body: Its content, which cannot be empty. Text is encoded as UTF-8, and a msgspec, attrs,
            dataclass or pydantic object as JSON.
        tag: A word by which subscriptions can select it.
        keys: One key or several, by which it can be looked up. A key cannot hold a space.
        properties: Text of your own by name, which consumers get and `Sql` can select by. Names
            and values cannot be empty, and the names that RocketMQ uses itself are refused.
        delay_level: Above 0, it is delivered after the broker's delay of that number.
        deliver_at: The time at which it is delivered. Apache's 4.x broker has no timers, so
            there the send raises `NotSupported`.
    """

    topic: str
    body: bytes = attrs.field(converter=_as_bytes)
    tag: str | None = attrs.field(default=None, kw_only=True)
    keys: tuple[str, ...] = attrs.field(default=(), converter=_as_keys, kw_only=True)
    properties: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    delay_level: int = attrs.field(default=0, kw_only=True)
    deliver_at: datetime | None = attrs.field(default=None, kw_only=True)


class Queue(NamedTuple):
    """One queue of a topic. Queues sort as Java sorts them, so that both can share a group.

    Args:
        topic: The topic's name.
        broker: The name of the broker that holds it.
        id: Its number among the topic's queues on that broker, from 0.
    """

    topic: str
    broker: str
    id: int


class SendStatus(enum.Enum):
    """How safe a sent message is. With any status the broker has stored it.

    Args:
        OK: It is as safe as the broker's settings promise.
        FLUSH_DISK_TIMEOUT: The broker's disk did not sync it in time.
        SLAVE_NOT_AVAILABLE: No slave was there to copy it.
        FLUSH_SLAVE_TIMEOUT: No slave confirmed its copy in time.
    """

    OK = 0
    FLUSH_DISK_TIMEOUT = 10
    SLAVE_NOT_AVAILABLE = 11
    FLUSH_SLAVE_TIMEOUT = 12


class SendResult(NamedTuple):
    """A broker's receipt for one message.

    Args:
        status: How safe the message is.
        message_id: The id that the producer gave it, which stays the same through retries.
        offset_message_id: The id that the broker gave it, made of its address and a log offset.
        queue: The queue that it was sent to.
        queue_offset: Its number in that queue. For a message that is delayed or in a transaction,
            it is the number in the queue in which it waits.
    """

    status: SendStatus
    message_id: str
    offset_message_id: str
    queue: Queue
    queue_offset: int


@attrs.frozen
class Sql:
    """A subscription by an SQL92 expression over properties, in place of one by tags.

    Args:
        expression: The condition that a message must meet, such as `amount > 5`.
    """

    expression: str


@attrs.frozen
class Credentials:
    """An account, with which a client signs each of its requests.

    Args:
        access_key: The account's name.
        secret_key: Its secret, which is never sent.
        security_token: A token to send along, for services that issue temporary accounts.
    """

    access_key: str
    secret_key: str = attrs.field(repr=False)
    security_token: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class Tls:
    """How a client uses TLS. By default a server must be trusted by the system, and its
    certificate must match the address that was dialled.

    Args:
        ca_file: A PEM file of the authorities to trust in place of the system's.
        server_name: The name to expect in a server's certificate in place of its address.
        certificate_file: A PEM file with the client's own certificate, followed by any
            intermediate ones. All of them are sent.
        key_file: A PEM file with that certificate's key, unless `certificate_file` holds it.
        key_password: The password of the key, if it is encrypted.
        verify: If it is false, any server is accepted, so the connection proves nothing.
    """

    ca_file: str | PathLike[str] | None = None
    server_name: str | None = None
    certificate_file: str | PathLike[str] | None = None
    key_file: str | PathLike[str] | None = None
    key_password: str | None = attrs.field(default=None, repr=False)
    verify: bool = True
