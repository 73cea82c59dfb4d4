"""Topics: the list, one topic, its tail, and changes."""

from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._errors import InvalidArgument
from txrocket._values import Message
from txrocket.console import markup as m
from txrocket.console.visit import ROWS_A_PAGE, Page, Redirect, Visit, url
from txrocket.ops import browse, changes, overview
from txrocket.ops.overview import permission_letters

_MOST_QUEUES = 65536
_PERMISSIONS = {"rw": "Read and write", "r": "Read only", "w": "Write only"}


async def show_all(visit: Visit) -> Page:
    snapshot, wanted = await visit.watch.snapshot.get(), visit.text("q").lower()
    names = [
        n
        for n in snapshot.topics
        if wanted in n.lower() and (visit.text("all") or snapshot.is_users(n))
    ]
    readers: dict[str, set[str]] = {}
    for group, readings in snapshot.groups.items():
        for reading in readings:
            readers.setdefault(reading.topic, set()).add(group)
    rows = (
        [
            m.topic_link(name),
            m.number(sum(each.read_queues for each in snapshot.topics[name])),
            m.number(sum(each.held for each in snapshot.topics[name])),
            m.number(sum(each.per_s for each in snapshot.topics[name])),
            m.number(len(readers.get(name, ()))),
        ]
        for name in m.paged(visit, names)
    )
    kinds = m.choice(
        "Show", "all", {"": "Applications' topics", "1": "System topics too"}, visit.text("all")
    )
    listing = m.table(
        "Topic|>Queues|>Messages|>In/s|>Groups",
        rows,
        "No topic matches." if wanted else "There are no topics yet.",
    )
    fields = (
        m.field("Name", "name", required=""),
        m.field("Queues on each broker", "queues", 8, type="number", min="1"),
    )
    return Page(
        "Topics",
        [
            m.search(
                "/topics",
                "Search",
                m.field("Name contains", "q", visit.text("q"), type="search"),
                kinds,
            ),
            t.section(m.live("topics", listing, m.pager(visit, len(names))), class_="card"),
            m.fold(visit, "Create a topic", m.change(visit, "/topics", "Create", *fields)),
        ],
    )


async def show(visit: Visit, name: str) -> Page:
    queues, snapshot = await overview.queues(visit.operator, name), await visit.watch.snapshot.get()
    queue_rows = (
        [
            f"{q.broker}/{q.queue_id}",
            *map(m.number, (q.first, q.end, q.messages)),
            m.moment(q.last_stored_at),
        ]
        for q in m.paged(visit, queues)
    )
    groups = await visit.operator.readers(name)
    reader_rows = (
        [
            m.group_link(group),
            m.number(snapshot.online[group].members if group in snapshot.online else 0),
            m.number(sum(r.backlog for r in snapshot.groups.get(group, ()) if r.topic == name)),
        ]
        for group in m.paged(visit, groups, "readers")
    )
    return Page(
        name,
        [
            _tabs(name, "Queues"),
            m.live(
                "topic",
                m.card(
                    "Queues",
                    m.table("Queue|>First|>End|>Messages|Last stored", queue_rows, "None."),
                    m.pager(visit, len(queues)),
                ),
                m.card(
                    "Read by",
                    m.table("Group|>Members|>Backlog", reader_rows, "No group reads this topic."),
                    m.pager(visit, len(groups), "readers"),
                ),
            ),
            _send_form(visit, name),
            await _change_forms(visit, name),
        ],
    )


def _tabs(name: str, current: str) -> Flattenable:
    places = {
        "Queues": url("topics", name),
        "Live tail": url("topics", name, "tail"),
        "Search": url("messages", topic=name),
    }
    links = (
        t.a(text, href=to, **({"aria-current": "page"} if text == current else {}))
        for text, to in places.items()
    )
    return t.nav(*links, class_="tabs", **{"aria-label": "Views of the topic"})


def _send_form(visit: Visit, name: str) -> Flattenable:
    form = m.change(
        visit,
        url("topics", name, "send"),
        "Send",
        t.label(t.span("Body"), t.textarea(name="body", rows="4", required=""), class_="whole"),
        m.field("Tag", "tag"),
        m.field("Keys, with spaces between", "keys"),
        t.label(t.span("Properties, a NAME=VALUE a line"), t.textarea(name="properties", rows="1")),
    )
    return m.fold(visit, "Send a message", form)


async def _change_forms(visit: Visit, name: str) -> Flattenable:
    if name not in (await visit.watch.snapshot.get()).topics:  # it may be just made
        visit.watch.snapshot.forget()
    held = (await visit.watch.snapshot.get()).topics.get(name)
    if not held:
        return ""
    fields = (
        m.field("Read queues on each broker", "reads", held[0].read_queues, type="number", min="1"),
        m.field("Write queues", "writes", held[0].write_queues, type="number", min="1"),
        m.choice(
            "Permission", "permission", _PERMISSIONS, permission_letters(held[0].perm).strip("-")
        ),
    )
    warning = t.p(
        "Messages in queues that are no longer read stay there until they expire.", class_="quiet"
    )
    confirmation = m.field(
        f"Type {name} to delete it with all its messages", "confirmation", required=""
    )
    return [
        m.fold(
            visit,
            "Change",
            m.change(visit, url("topics", name, "change"), "Save", *fields),
            warning,
        ),
        m.fold(
            visit,
            "Delete",
            m.change(visit, url("topics", name, "delete"), "Delete", confirmation, tone="danger"),
        ),
    ]


async def tail(visit: Visit, name: str) -> Page:
    newest = await browse.newest(visit.operator, name, ROWS_A_PAGE)
    rows = ([*m.message_cells(each), f"{each.queue.broker}/{each.queue.id}"] for each in newest)
    listing = m.table(
        f"{m.MESSAGE_HEADINGS}|Queue", rows, "Nothing yet. New messages appear here as they come."
    )
    return Page(
        name,
        [
            _tabs(name, "Live tail"),
            _send_form(visit, name),
            m.card("Newest first", m.live("tail", listing)),
        ],
    )


async def create(visit: Visit) -> Redirect:
    name = visit.text("name")
    await changes.create_topic(visit.operator, name, visit.number("queues", 8, most=_MOST_QUEUES))
    return Redirect(url("topics", name, done="created"))


async def change_queues(visit: Visit, name: str) -> Redirect:
    if visit.text("permission") not in _PERMISSIONS:
        raise InvalidArgument("the permission is rw, r or w")
    counts = (visit.number(kind, 0, most=_MOST_QUEUES) for kind in ("reads", "writes"))
    held = await changes.holders(visit.operator, name)
    await changes.change_topic(
        visit.operator, held, next(counts), next(counts), visit.text("permission")
    )
    return Redirect(url("topics", name, done="changed"))


async def delete(visit: Visit, name: str) -> Redirect:
    if visit.text("confirmation") != name:
        raise InvalidArgument("the name that was typed is not the topic's, so nothing was deleted")
    await visit.operator.delete_topic(name)
    return Redirect(url("topics", done="deleted"))


async def send(visit: Visit, name: str) -> Redirect:
    lines = [line for line in visit.text("properties").splitlines() if line.strip()]
    if any("=" not in line for line in lines):
        raise InvalidArgument("each line of the properties must be NAME=VALUE")
    message = Message(
        name,
        visit.arguments.get("body", "").replace("\r\n", "\n"),  # a form adds the \r
        tag=visit.text("tag") or None,
        keys=visit.text("keys").split(),
        properties={key.strip(): text for key, _, text in (line.partition("=") for line in lines)},
    )
    await changes.send(visit.operator, message)
    return Redirect(url("topics", name, "tail", done="sent"))
