"""Topics: the list, one topic, and its tail."""

from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._errors import TopicNotFound
from txrocket.console import markup as m
from txrocket.console import pagers
from txrocket.console.forms import Form
from txrocket.console.pages import topic_changes
from txrocket.console.visit import ROWS_A_PAGE, Page, Visit, url
from txrocket.ops import browse, overview
from txrocket.wire.names import is_system_group


async def show_all(visit: Visit) -> Page:
    (snapshot, flow), wanted = await visit.figures(), visit.text("q").lower()
    names = [
        n
        for n in snapshot.topics
        if wanted in n.lower() and (visit.text("all") or snapshot.is_users(n))
    ]
    readers: dict[str, set[str]] = {}
    for group, readings in snapshot.groups.items():
        for reading in readings:
            readers.setdefault(reading.topic, set()).add(group)
    shown, pager = pagers.by_number(visit, names)
    rows = (
        [
            m.topic_link(name),
            m.number(sum(max(its.read_queues, its.write_queues) for its in snapshot.topics[name])),
            m.number(sum(its.held for its in snapshot.topics[name])),
            m.number(flow.into_topic.get(name)),
            m.number(len(readers.get(name, ()))),
        ]
        for name in shown
    )
    if_empty = visit.none("No topic matches" if wanted else "There are no topics yet")
    listing = m.table("Topic|>Queues|>Messages|>In/s|>Groups with offsets", rows, if_empty)
    form, kinds = (
        Form(visit, "topics", method="GET"),
        {"": "Applications' topics", "1": "System topics too"},
    )
    finder = form.search(
        "Search",
        form.field("Name contains", "q", visit.text("q"), type="search"),
        form.choice("Show", "all", kinds, visit.text("all")),
    )
    table = t.section(m.live(visit, "topics", listing, pager), class_="card")
    return Page("Topics", [finder, table, topic_changes.create_form(visit)])


async def show(visit: Visit, name: str) -> Page:
    if name not in (await visit.snapshot()).topics:  # it may be just made
        visit.watch.snapshot.forget()
    snapshot = await visit.snapshot()
    held = snapshot.topics.get(name)
    try:
        queues = await overview.queues(visit.operator, name)
    except TopicNotFound:
        if not held:
            raise
        queues = []
    shown, pager = pagers.by_number(visit, queues)
    queue_rows = (
        [
            f"{q.broker}/{q.queue_id}",
            *map(m.number, (q.first, q.end, q.messages)),
            m.moment(q.last_stored_at),
        ]
        for q in shown
    )
    unrouted = "A broker has this topic, but the name server has no route to it."
    readers = [group for group in await visit.operator.readers(name) if not is_system_group(group)]
    readers.sort(key=lambda group: -snapshot.backlog(group, name))
    groups, readers_pager = pagers.by_number(visit, readers, "readers")
    reader_rows = (
        [
            m.group_link(group),
            m.number(snapshot.online[group].members if group in snapshot.online else 0),
            m.number(None if snapshot.broadcasts(group) else snapshot.backlog(group, name)),
        ]
        for group in groups
    )
    figures = m.live(
        visit,
        "topic",
        m.card(
            "Queues",
            m.table("Queue|>First|>End|>Messages|Last stored", queue_rows, unrouted),
            pager,
        ),
        m.card(
            "Read by",
            m.table(
                "Group|>Members|>Backlog", reader_rows, visit.none("No group reads this topic")
            ),
            readers_pager,
        ),
    )
    changes = topic_changes.change_forms(visit, name, held[0]) if held else ""
    return Page(
        name, [_tabs(name, "Queues"), figures, topic_changes.send_form(visit, name), changes]
    )


def _tabs(name: str, current: str) -> Flattenable:
    places = {
        "Queues": url("topics", name),
        "Live tail": url("topics", name, "tail"),
        "Search": url("messages", topic=name),
    }
    return m.tabs("Views of the topic", places, current)


async def tail(visit: Visit, name: str) -> Page:
    newest = await browse.newest(visit.operator, name, ROWS_A_PAGE)
    rows = ([*m.message_cells(each), f"{each.queue.broker}/{each.queue.id}"] for each in newest)
    if_empty = f"{visit.none('Nothing yet')} New messages appear here as they come."
    listing = m.live(visit, "tail", m.table(f"{m.MESSAGE_HEADINGS}|Queue", rows, if_empty))
    return Page(
        name,
        [
            _tabs(name, "Live tail"),
            topic_changes.send_form(visit, name),
            m.card("Newest first", listing),
        ],
    )
