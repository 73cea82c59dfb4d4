"""A record as the message that an SDK expects, whichever client sent it."""

from functools import lru_cache
from hashlib import md5
from typing import Final

from txrocket.broker.frontends.grpc.incoming import RESERVED_PROPERTIES
from txrocket.wire import properties as p
from txrocket.wire.addresses import offset_message_id, unpack_host
from txrocket.wire.compression import decompress
from txrocket.wire.grpc_codes import DigestType, Encoding, MessageType
from txrocket.wire.grpc_schema import Proto, set_ms
from txrocket.wire.names import DEAD_LETTER_PREFIX
from txrocket.wire.records import Record

MAX_INFLATED_BYTES: Final = 64 * 1024 * 1024

_NOT_THE_USERS: Final = RESERVED_PROPERTIES | {p.MESSAGE_GROUP, p.TRACE_CONTEXT}
_MD5, _IDENTITY = DigestType.MD5.value, Encoding.IDENTITY.value


def plain_body(record: Record) -> bytes:
    """No compressed form suits every SDK. Raises UndecodableBody."""
    return decompress(record.body, record.sys_flag, MAX_INFLATED_BYTES)


def fill_message(message: Proto, record: Record, body: bytes) -> None:
    properties, system = record.properties, message.system_properties
    message.topic.name, message.body = record.topic, body
    for name in properties.keys() - _NOT_THE_USERS:
        message.user_properties[name] = properties[name]
    system.message_id = properties.get(p.UNIQ_KEY) or offset_message_id(
        record.store_host, record.log_offset
    )
    if tag := properties.get(p.TAGS):
        system.tag = tag
    if keys := properties.get(p.KEYS):
        system.keys.extend(filter(None, keys.split(" ")))
    if context := properties.get(p.TRACE_CONTEXT):
        system.trace_context = context
    # The SDKs spell a CRC-32 in three ways, but agree on this.
    digest = system.body_digest
    digest.type, digest.checksum = _MD5, md5(body, usedforsecurity=False).hexdigest().upper()
    system.body_encoding = _IDENTITY
    system.message_type = _note_type(system, properties)
    set_ms(system.born_timestamp, max(record.born_timestamp_ms, 0))
    set_ms(system.store_timestamp, record.store_timestamp_ms)
    system.born_host = properties.get(p.BORN_HOST) or _address(record.born_host)[0]
    system.store_host = "{}:{}".format(*_address(record.store_host))
    system.queue_id, system.queue_offset = record.queue_id, record.queue_offset
    system.delivery_attempt = min(max(record.reconsume_times, 0) + 1, 2**31 - 1)
    if record.topic.startswith(DEAD_LETTER_PREFIX):
        system.dead_letter_queue.topic = properties.get(p.RETRY_TOPIC, "")
        system.dead_letter_queue.message_id = system.message_id


_address: Final = lru_cache(maxsize=1024)(unpack_host)


def _note_type(system: Proto, properties: dict[str, str]) -> int:
    kind = MessageType.NORMAL
    if group := properties.get(p.MESSAGE_GROUP):
        kind, system.message_group = MessageType.FIFO, group
    if due := properties.get(p.TIMER_OUT_MS) or properties.get(p.TIMER_DELIVER_MS):
        kind = MessageType.DELAY
        if due.isdecimal() and len(due) < 15:  # or it is a date that SDKs cannot hold
            set_ms(system.delivery_timestamp, int(due))
    elif properties.get(p.DELAY, "0") != "0":
        kind = MessageType.DELAY
    return MessageType.TRANSACTION if properties.get(p.TRAN_MSG) == "true" else kind
