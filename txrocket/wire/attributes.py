"""The attributes that RocketMQ 5 gives a topic, and edits of them: `+key=value,-key`."""

from collections.abc import Mapping
from typing import Final, Literal, get_args

from txrocket.wire.errors import BadRequest, quoted

MessageType = Literal["NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED"]
MESSAGE_TYPES: Final[tuple[MessageType, ...]] = get_args(MessageType)
MESSAGE_TYPE: Final = "message.type"

# The values whose meaning this broker has, and why it has no others.
_SERVED: Final = {
    MESSAGE_TYPE: ((*MESSAGE_TYPES, "UNSPECIFIED"), "there is no other type of message"),
    "cleanup.policy": (("DELETE",), "topics are not compacted"),
    "queue.type": (("SimpleCQ",), "a batch is stored as single messages"),
    "reserve.time": (("-1",), "fileReservedTime applies to all topics"),
}


def edit_for(message_type: str | None) -> str | None:
    """The edit that gives a topic this type. None leaves the type as it is."""
    return message_type and f"+{MESSAGE_TYPE}={message_type}"


def joined(edits: Mapping[str, str]) -> str:
    """From the form that a list of topics has them in."""
    return ",".join(f"{key}={value}" if value else key for key, value in edits.items())


def edited(attributes: Mapping[str, str], edits: str) -> dict[str, str]:
    """Removing an absent attribute is no error, so that a request can be repeated."""
    result, seen = dict(attributes), set()
    for edit in filter(None, map(str.strip, edits.split(","))):
        sign, (key, has_value, value) = edit[0], edit[1:].partition("=")
        if (sign, has_value) not in (("+", "="), ("-", "")):
            raise BadRequest(f"write an attribute as +key=value or -key, not {quoted(edit)}")
        if key in seen:
            raise BadRequest(f"the attribute {quoted(key)} is given twice")
        seen.add(key)
        if sign == "+":
            _check(key, value)
            result[key] = value
        elif result.pop(key, None) is None:
            _check_key(key)
    return result


def _check_key(key: str) -> None:
    if key not in _SERVED:
        raise BadRequest(f"there is no topic attribute {quoted(key)}; use {', '.join(_SERVED)}")


def _check(key: str, value: str) -> None:
    _check_key(key)
    values, reason = _SERVED[key]
    if value not in values:
        raise BadRequest(f"{key} cannot be {quoted(value)}, as {reason}; use {', '.join(values)}")
