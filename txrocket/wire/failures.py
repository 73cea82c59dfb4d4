"""Why a message became a dead letter, as one of its properties."""

import re
from typing import Final

from txrocket.wire.properties import FAILURE, format_properties
from txrocket.wire.records import MAX_PROPERTIES_BYTES

MAX_FAILURE_BYTES: Final = 1024
_SPARE_BYTES: Final = 256  # for what a broker adds afterwards
# Two of the control codes separate properties, and a surrogate cannot be encoded.
_UNSAFE: Final = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]+")


def failure_text(text: str, most_bytes: int = MAX_FAILURE_BYTES) -> str:
    """One line that is safe as a property or a header's field."""
    data = _UNSAFE.sub(" ", text[: 2 * MAX_FAILURE_BYTES]).strip().encode()
    if len(data) <= most_bytes:
        return data.decode()
    return data[: most_bytes - 3].decode(errors="ignore") + "..." if most_bytes > 3 else ""


def note_failure(properties: dict[str, str], text: str | None) -> None:
    """It is cut to the room that there is, so that it never keeps a message from being stored."""
    properties.pop(FAILURE, None)  # another group's
    if text:
        room = MAX_PROPERTIES_BYTES - _SPARE_BYTES - len(format_properties(properties).encode())
        if text := failure_text(text, min(room, MAX_FAILURE_BYTES)):
            properties[FAILURE] = text
