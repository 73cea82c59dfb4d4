"""An SDK's message as the record that a 4.x producer would have sent."""

import re
from typing import Final

from txrocket._errors import Refusal, UndecodableBody
from txrocket.broker.scheduling.parking import MAX_TIMER_DAYS
from txrocket.wire import properties as p
from txrocket.wire.codes import MessageFlag
from txrocket.wire.compression import decompress
from txrocket.wire.errors import quoted
from txrocket.wire.grpc_codes import Code, Encoding, MessageType
from txrocket.wire.grpc_schema import Proto, ms_of
from txrocket.wire.pop import POP_CK
from txrocket.wire.records import Record

MAX_PROPERTIES_LENGTH: Final = 16 * 1024
MAX_PROPERTY_COUNT: Final = 128
MAX_MESSAGE_GROUP_BYTES: Final = 63

# Users can neither set nor see these. The last two are from Apache 5's stores.
RESERVED_PROPERTIES: Final = p.SYSTEM_PROPERTIES | {
    *(p.BORN_HOST, p.RETRY_TOPIC, p.ORIGIN_MESSAGE_ID, p.TIMER_DEL_UNIQKEY, POP_CK),
    *("BORN_TIMESTAMP", "1ST_POP_TIME"),
}

_has_separator: Final = re.compile("[\x01\x02]").search  # of stored properties
_has_control: Final = re.compile("[\x00-\x1f\x7f-\x9f]").search
_LAST_MS: Final = 2**63 - 1


def read_message(
    message: Proto, topic: str, hosts: tuple[bytes, bytes], max_body_bytes: int, now_ms: int
) -> tuple[Record, MessageType]:
    """The record has no queue yet. Raises a `Refusal` with the code that Apache would give."""
    system = message.system_properties
    properties = _user_properties(message.user_properties)
    properties[p.UNIQ_KEY] = _text(system.message_id, "message id", Code.ILLEGAL_MESSAGE_ID)
    if tag := system.tag:
        if "|" in tag:
            raise Refusal(Code.ILLEGAL_MESSAGE_TAG, "a tag may not hold a vertical bar")
        properties[p.TAGS] = _text(tag, "tag", Code.ILLEGAL_MESSAGE_TAG)
    if keys := system.keys:
        properties[p.KEYS] = " ".join([_text(key, "key", Code.ILLEGAL_MESSAGE_KEY) for key in keys])
    if born_host := system.born_host.strip():
        properties[p.BORN_HOST] = _text(born_host, "born host", Code.BAD_REQUEST)
    if context := system.trace_context.strip():
        properties[p.TRACE_CONTEXT] = _text(context, "trace context", Code.BAD_REQUEST)
    if sum(map(len, properties)) + sum(map(len, properties.values())) > MAX_PROPERTIES_LENGTH:
        remark = f"the properties, tag and keys may have {MAX_PROPERTIES_LENGTH} characters in all"
        raise Refusal(Code.MESSAGE_PROPERTIES_TOO_LARGE, remark)
    kind = _note_type(system, properties, now_ms)
    born_ms = ms_of(system.born_timestamp)
    body = _body(message.body, system.body_encoding, max_body_bytes)
    born_ms = born_ms if 0 < born_ms <= _LAST_MS else now_ms
    return Record(topic, -1, body, properties, 0, 0, born_ms, *hosts), kind


def _text(text: str, what: str, code: Code) -> str:
    if not text.strip() or _has_control(text):
        raise Refusal(code, f"the {what} {quoted(text)} is blank, or has a control character")
    return text


def _user_properties(given: Proto) -> dict[str, str]:
    if not given:
        return {}
    if len(given) > MAX_PROPERTY_COUNT:
        remark = f"a message has at most {MAX_PROPERTY_COUNT} properties, not {len(given)}"
        raise Refusal(Code.MESSAGE_PROPERTIES_TOO_LARGE, remark)
    properties = {name: given[name] for name in given}
    for name, text in properties.items():
        if name in RESERVED_PROPERTIES or not name or _has_separator(name + text):
            raise Refusal(
                Code.ILLEGAL_MESSAGE_PROPERTY_KEY,
                f"the property {quoted(name)} has a reserved or empty name, or holds the "
                "character 1 or 2",
            )
    return properties


def _note_type(system: Proto, properties: dict[str, str], now_ms: int) -> MessageType:
    """Add the properties that give it its type. Its fields say which that is."""
    has = system.HasField
    if system.message_type > max(MessageType) or has("lite_topic") or has("priority"):
        raise Refusal(Code.UNSUPPORTED, "lite and priority messages are not supported")
    kinds = []
    if system.message_type == MessageType.TRANSACTION:
        kinds.append(MessageType.TRANSACTION)
        properties[p.TRAN_MSG] = "true"
        if has("orphaned_transaction_recovery_duration"):
            wait_ms = max(ms_of(system.orphaned_transaction_recovery_duration), 0)
            properties[p.CHECK_IMMUNITY] = str(min(wait_ms // 1000, 2**31 - 1))
    if has("delivery_timestamp"):
        kinds.append(MessageType.DELAY)
        if (due_ms := ms_of(system.delivery_timestamp)) > now_ms + MAX_TIMER_DAYS * 86_400_000:
            remark = f"the delivery time is more than {MAX_TIMER_DAYS} days ahead"
            raise Refusal(Code.ILLEGAL_DELIVERY_TIME, remark)
        properties[p.TIMER_DELIVER_MS] = str(max(due_ms, 0))
    if group := system.message_group:
        kinds.append(MessageType.FIFO)
        if len(group.encode()) > MAX_MESSAGE_GROUP_BYTES:
            remark = f"a message group has at most {MAX_MESSAGE_GROUP_BYTES} bytes"
            raise Refusal(Code.ILLEGAL_MESSAGE_GROUP, remark)
        properties[p.MESSAGE_GROUP] = _text(group, "message group", Code.ILLEGAL_MESSAGE_GROUP)
    if len(kinds) > 1:
        remark = f"a message cannot be both {kinds[0].name} and {kinds[1].name}"
        raise Refusal(Code.MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, remark)
    if not kinds and system.message_type > MessageType.NORMAL:
        remark = "a FIFO message needs a message group, and a delayed one a delivery time"
        raise Refusal(Code.MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, remark)
    return kinds[0] if kinds else MessageType.NORMAL


def _body(body: bytes, encoding: int, max_bytes: int) -> bytes:
    if encoding == Encoding.GZIP:  # which 4.x consumers cannot read
        try:
            body = decompress(body, MessageFlag.COMPRESSED, max_bytes + 1)
        except UndecodableBody as error:
            raise Refusal(Code.MESSAGE_CORRUPTED, str(error)) from None
    elif encoding > Encoding.GZIP:
        raise Refusal(Code.UNSUPPORTED, f"there is no body encoding {encoding}")
    if not body:
        raise Refusal(Code.MESSAGE_BODY_EMPTY, "the body is empty")
    if len(body) > max_bytes:
        remark = f"the body is over the limit of {max_bytes} bytes (maxMessageSize in broker.conf)"
        raise Refusal(Code.MESSAGE_BODY_TOO_LARGE, remark)
    return body
