"""Creating, changing and deleting a topic, and sending to it: each form and what it does."""

from typing import Any, Final

from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._values import Message
from txrocket.client.producing.outgoing import Encoder
from txrocket.console.desk import Done
from txrocket.console.forms import Form, confirmation, hidden
from txrocket.console.visit import FieldError, Page, Visit, about, url
from txrocket.display.text import counted, listed
from txrocket.ops import changes
from txrocket.ops.overview import permission_letters
from txrocket.wire.bodies import TopicSummary

_MOST_QUEUES: Final = 65536
_PERMISSIONS: Final = {"rw": "Read and write", "r": "Read only", "w": "Write only"}
MOST_BODY_BYTES: Final = 256 * 1024
_TOO_LONG: Final = "the console sends a body of up to 256 KiB; `txrocket send` takes larger ones"


def create_form(visit: Visit) -> Flattenable:
    form = Form(visit, "topics", method="POST")
    fields = (
        form.field("Name", "name", required=""),
        form.field("Queues on each broker", "queues", 8, type="number", min="1"),
    )
    return form.folded("Create a topic", form.change("Create", *fields))


async def create(visit: Visit) -> Done:
    name, queues = visit.text("name"), visit.number("queues", 8, most=_MOST_QUEUES)
    with about("name"):
        brokers = await changes.create_topic(visit.operator, name, queues)
    return Done(f"Created {name} on {listed(brokers)}.", url("topics", name))


def change_forms(visit: Visit, name: str, held: TopicSummary) -> Flattenable:
    form, letters = Form(visit, "topics", name, "change"), permission_letters(held.perm).strip("-")
    fields = (
        form.field("Read queues on each broker", "reads", held.read_queues, type="number", min="1"),
        form.field("Write queues", "writes", held.write_queues, type="number", min="1"),
        form.choice("Permission", "permission", _PERMISSIONS, letters),
        hidden(ask="1"),
    )
    deletion = Form(visit, "topics", name, "delete")
    typed = deletion.field(
        f"Type {name} to delete it with all its messages", "confirmation", required=""
    )
    return [
        form.folded("Change", form.change("Save", *fields)),
        deletion.folded("Delete", deletion.change("Delete", typed, tone="danger")),
    ]


async def change(visit: Visit, name: str) -> Page | Done:
    if (permission := visit.text("permission")) not in _PERMISSIONS:
        raise FieldError("permission", "the permission is rw, r or w")
    reads, writes = (visit.number(kind, 0, most=_MOST_QUEUES) for kind in ("reads", "writes"))
    job, back = (
        changes.TopicChange(visit.operator, name, reads, writes, permission),
        visit.back_or(url("topics", name)),
    )
    if (hidden_count := await job.plan()) is not None and visit.text("ask"):
        question = t.p(
            f"Consumers will no longer read its queues from {reads} on, which hold ",
            t.strong(counted(hidden_count, "message")),
            ". Those stay on disk until they expire, and return if the queues are added back.",
        )
        values = {"reads": str(reads), "writes": str(writes), "permission": permission}
        form = Form(visit, "topics", name, "change")
        return Page(
            f"Shrink {name}", confirmation(form, question, "Shrink the topic", back, **values)
        )
    return Done(f"Updated {name} on {listed(await job.carry_out())}.", back)


async def delete(visit: Visit, name: str) -> Done:
    if visit.text("confirmation") != name:
        raise FieldError("confirmation", "that is not the topic's name, so nothing was deleted")
    count = await changes.count_held(visit.operator, name)
    brokers = await changes.delete_topic(visit.operator, name)
    text = f"Deleted {name} and its {counted(count, 'message')} on {listed(brokers)}."
    return Done(text, url("topics"))


def send_form(visit: Visit, name: str) -> Flattenable:
    form = Form(visit, "topics", name, "send")
    limit = {"data-most-bytes": str(MOST_BODY_BYTES), "data-too-long": _TOO_LONG.replace("`", "")}
    fields = (
        form.area("Body", "body", rows="4", required="", class_="whole", **limit),
        form.field("Tag", "tag"),
        form.field("Keys, with spaces between", "keys"),
        form.area("Properties, a NAME=VALUE a line", "properties", rows="1"),
    )
    return form.folded("Send a message", form.change("Send", *fields))


async def send(visit: Visit, name: str) -> Done:
    body = visit.arguments.get("body", "").replace("\r\n", "\n")  # a form adds the \r
    if len(body.encode()) > MOST_BODY_BYTES:
        raise FieldError("body", _TOO_LONG)
    lines = [line for line in visit.text("properties").splitlines() if line.strip()]
    if any("=" not in line for line in lines):
        raise FieldError("properties", "each line of the properties must be NAME=VALUE")
    labels: dict[str, Any] = {
        "tag": visit.text("tag") or None,
        "keys": visit.text("keys").split(),
        "properties": {
            key.strip(): text for key, _, text in (line.partition("=") for line in lines)
        },
    }
    for field, value in labels.items():  # one at a time, to know which is at fault
        with about(field):
            Encoder("zlib", MOST_BODY_BYTES).single(Message(name, "x", **{field: value}), 0)
    with about("body"):
        message_id, queue = await changes.send(visit.operator, Message(name, body, **labels))
    text = f"Sent 1 message to {queue.broker}/{queue.id}, with the id `{message_id}`."
    return Done(text, visit.back_or(url("topics", name, "tail")))
