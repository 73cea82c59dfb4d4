"""What is around every page."""

from collections.abc import Iterator
from typing import Final

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket.console.failures import mistake_notice
from txrocket.console.markup import badge, notice, prose, zone_name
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


def _warnings(visit: Visit) -> Iterator[str]:
    coverage = visit.coverage
    if not all(coverage.name_servers.values()):  # or else that is the page's own text
        yield from coverage.warnings()
    for row in (facts.row for facts in visit.seen.brokers) if visit.seen else ():
        if row.error and not (row.missing_since or row.address in coverage.silent):
            yield f"Broker {row.broker} at {row.address} cannot be asked for figures: {row.error}"


def _outcome(visit: Visit) -> Flattenable:
    if (mistake := visit.mistake) and not mistake.is_shown:
        return mistake_notice(mistake)
    done = visit.desk.results.get(visit.text("done"))
    return notice(prose(done.text), tone=done.tone) if done else ""


def _liveness(visit: Visit) -> Flattenable:
    """The script fills it in."""
    if not visit.is_live:
        return ""
    status = t.span("Not live without JavaScript", id="liveness", class_="badge plain")
    return t.p(status, t.button("Pause", id="pause", class_="small", hidden=""), class_="liveness")


def layout(visit: Visit, page: Page) -> Tag:
    section = {"message": "messages"}.get(first := "".join(visit.path[:1]), first)
    links = (
        t.a(name, href=f"/{path}", **({"aria-current": "page"} if path == section else {}))
        for path, name in _SECTIONS.items()
    )
    state = {"data-retry": ""} if page.is_retried else {}
    if visit.mistake and visit.is_live:  # the address is that of the form's action
        state["data-address"] = visit.url_with()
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
                t.div(t.h1(page.title), _liveness(visit), class_="title"),
                t.div(
                    *(notice(prose(text), tone="bad") for text in _warnings(visit)), id="warnings"
                ),
                _outcome(visit),
                page.content,
                id="content",
                **state,
            ),
            t.footer(f"Times are those of the console's machine: {zone_name()}."),
        ),
        lang="en",
    )
