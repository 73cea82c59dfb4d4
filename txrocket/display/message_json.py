"""A message as a JSON object, as commands print it and as an import reads it."""

import base64
from typing import Any

import msgspec

from txrocket._errors import InvalidArgument, UndecodableBody
from txrocket._received import ReceivedMessage
from txrocket._values import Message


def as_json(message: ReceivedMessage) -> dict[str, Any]:
    return {
        "topic": message.topic,
        **_body(message),
        "tag": message.tag,
        "keys": message.keys,
        "properties": message.properties,
        "message_id": message.message_id,
        "offset_message_id": message.offset_message_id,
        "broker": message.queue.broker,
        "queue_id": message.queue.id,
        "queue_offset": message.queue_offset,
        "retry_count": message.retry_count,
        "stored_at": message.stored_at,
        **({"failure": message.failure} if message.failure else {}),
    }


def shown_body(message: ReceivedMessage) -> str:
    [(name, text)] = _body(message).items()
    return {"body": text, "body_base64": f"(base64) {text}"}.get(name, "(damaged)")


def _body(message: ReceivedMessage) -> dict[str, str]:
    try:
        return {"body": message.body.decode()}
    except UnicodeError:
        return {"body_base64": base64.b64encode(message.body).decode()}
    except UndecodableBody:
        return {"damaged_body_base64": base64.b64encode(message._record.body).decode()}


class Line(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt field would lose what it holds, so none is passed over."""

    topic: str | None = None
    body: str | None = None
    body_base64: bytes | None = None
    tag: str | None = None
    keys: list[str] | str | None = None
    properties: dict[str, str] | None = None
    message_id: str | None = None
    broker: str | None = None
    queue_id: int | None = None
    offset_message_id: Any = None
    queue_offset: Any = None
    retry_count: Any = None
    stored_at: Any = None
    failure: Any = None


def read_message(text: bytes, topic: str | None) -> tuple[Message, Line]:
    try:
        line = msgspec.json.decode(text, type=Line, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidArgument(str(error)) from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise InvalidArgument("it is not one JSON object in UTF-8") from None
    if (line.body is None) == (line.body_base64 is None):
        raise InvalidArgument("it needs either body or body_base64")
    if not (topic := topic or line.topic):
        raise InvalidArgument("it has no topic, and none was given")
    body = (line.body or "").encode() or line.body_base64 or b""
    keys, properties = line.keys or (), line.properties or {}
    return Message(topic, body, tag=line.tag, keys=keys, properties=properties), line
