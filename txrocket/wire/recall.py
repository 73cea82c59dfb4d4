"""The handle by which a 5.x producer cancels a message that waits for its time."""

import base64

from txrocket.wire.errors import BadRequest


def recall_handle(topic: str, broker_name: str, due_ms: str, message_id: str) -> str:
    return base64.urlsafe_b64encode(
        f"v1 {topic} {broker_name} {due_ms} {message_id}".encode()
    ).decode()


def read_recall_handle(handle: str) -> tuple[str, str, str]:
    """Its topic, broker name and message id."""
    try:
        fields = base64.urlsafe_b64decode(handle).decode().split(" ", 4)
        version, topic, broker_name, _, message_id = fields
    except ValueError:
        version = ""
    if version != "v1":
        raise BadRequest("that is not a recall handle")
    return topic, broker_name, message_id


def message_id_in_handle(handle: str) -> str:
    return read_recall_handle(handle)[2]
