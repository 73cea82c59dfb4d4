"""What is around every page."""

from typing import Final

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket.console.markup import badge, notice
from txrocket.console.visit import Page, Visit

_SECTIONS: Final = {
    "": "Overview",
    "topics": "Topics",
    "groups": "Groups",
    "messages": "Messages",
    "waiting": "Waiting",
    "dead-letters": "Dead letters",
    "replicas": "Replicas",
}
# By code, so that a link cannot put words of its own on a page.
_DONE: Final = {
    "created": "The topic has been created.",
    "changed": "The topic has been changed.",
    "deleted": "The topic has been deleted.",
    "sent": "The message has been sent.",
    "reset": "The group has been moved.",
    "cancelled": "The message has been cancelled.",
    "resent": "Resent to this group alone.",
}


def layout(visit: Visit, page: Page, warnings: list[str]) -> Tag:
    section = {"message": "messages"}.get(first := "".join(visit.path[:1]), first)
    links = (
        t.a(name, href=f"/{path}", **({"aria-current": "page"} if path == section else {}))
        for path, name in _SECTIONS.items()
    )
    done: Flattenable = notice(text, tone="good") if (text := _DONE.get(visit.text("done"))) else ""
    return t.html(
        t.head(
            t.meta(charset="utf-8"),
            t.meta(name="viewport", content="width=device-width, initial-scale=1"),
            t.title(f"{page.title} · txrocket"),
            t.link(rel="stylesheet", href="/static/console.css"),
            t.link(rel="icon", href="/static/icon.svg"),
            t.script(src="/static/console.js", defer=""),
        ),
        t.body(
            t.a("Skip to the content", href="#content", class_="skip"),
            t.header(
                t.a(t.img(src="/static/icon.svg", alt=""), "txrocket", href="/", class_="brand"),
                t.nav(*links, **{"aria-label": "Sections"}),
                t.p("; ".join(visit.operator.name_servers), class_="cluster"),
                "" if visit.token else badge("read-only"),
            ),
            Tag("main")(
                t.h1(page.title),
                t.div(*(notice(text, tone="bad") for text in warnings), id="warnings"),
                done,
                page.content,
                id="content",
            ),
        ),
        lang="en",
    )
