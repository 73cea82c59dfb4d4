"""Which page answers a request, and what is shown in its place if it fails."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from txrocket._errors import RocketError, Unanswered
from txrocket.console import metrics
from txrocket.console.failures import failure_page
from txrocket.console.pages import (
    dead_letters,
    groups,
    messages,
    overview,
    replicas,
    reset,
    topic_changes,
    topics,
    waiting,
)
from txrocket.console.visit import Answer, FieldError, Mistake, Page, Visit
from txrocket.hosting.web import HttpError
from txrocket.ops.reach import PartlyDone

_Route = Callable[..., Awaitable[Answer]]

# A * stands for a name, which the page is given.
ROUTES: Final[dict[str, _Route]] = {
    "GET /": overview.show,
    "GET /findings": overview.findings,
    "POST /brokers": overview.forget,
    "GET /topics": topics.show_all,
    "POST /topics": topic_changes.create,
    "GET /topics/*": topics.show,
    "GET /topics/*/tail": topics.tail,
    "POST /topics/*/send": topic_changes.send,
    "POST /topics/*/change": topic_changes.change,
    "POST /topics/*/delete": topic_changes.delete,
    "GET /groups": groups.show_all,
    "GET /groups/*": groups.show,
    "GET /groups/*/reset": reset.preview,
    "POST /groups/*/reset": reset.move,
    "GET /messages": messages.find,
    "GET /message": messages.show,
    "GET /waiting": waiting.show,
    "GET /waiting/*": waiting.preview_cancel,
    "POST /waiting": waiting.cancel,
    "GET /dead-letters": dead_letters.show_all,
    "GET /dead-letters/*": dead_letters.show,
    "GET /dead-letters/*/export": dead_letters.export,
    "GET /dead-letters/*/resend": dead_letters.preview,
    "POST /dead-letters/*/resend": dead_letters.resend,
    "GET /replicas": replicas.show,
    "GET /metrics": metrics.scrape,
}
# These have something to say even when no broker answers.
_ABOUT_SERVERS: Final = (overview.show, overview.forget, replicas.show, metrics.scrape)


def route_of(method: str, visit: Visit) -> _Route | None:
    pattern = "/".join("*" if at == 1 else part for at, part in enumerate(visit.path))
    return ROUTES.get(f"{method} /{pattern}")


async def answer_to(method: str, visit: Visit) -> Answer:
    if (route := route_of(method, visit)) is None:
        raise HttpError(404, "there is no such page")
    if method == "POST":
        try:
            return await visit.desk.once(visit.path, visit.arguments, lambda: _run(route, visit))
        finally:
            visit.watch.forget()
    try:
        return await _run(route, visit)
    except Unanswered:
        # A server may have gone while it was being asked. The others can still answer.
        if visit.coverage == await visit.watch.roll_calls.run():
            raise
        return await _run(route, visit)


async def _run(route: _Route, visit: Visit) -> Answer:
    coverage = visit.coverage = await visit.watch.roll_calls.run()
    if route in _ABOUT_SERVERS:
        coverage.require_name_server()
    elif route is not overview.findings:
        coverage.require_broker()
    return await route(visit, *visit.path[1:2])


async def page_for_failure(method: str, visit: Visit, error: RocketError) -> tuple[Visit, Page]:
    """The page that had the form, with what was typed into it, if that can still be shown."""
    is_of_form = method == "POST" or isinstance(error, FieldError)
    if is_of_form and not isinstance(error, PartlyDone | HttpError):
        origin = visit.origin(or_own_path=method == "GET")
        if origin:
            origin.mistake = Mistake(method, visit.path, error, visit.arguments)
            with suppress(RocketError):
                if isinstance(page := await answer_to("GET", origin), Page):
                    return origin, page
    return visit, failure_page(visit, error, is_repeatable=method == "GET")
