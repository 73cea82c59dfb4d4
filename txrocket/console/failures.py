"""How an error is shown."""

from twisted.web.template import Tag
from twisted.web.template import tags as t

from txrocket._errors import (
    InvalidArgument,
    Refusal,
    RocketError,
    TopicNotFound,
    TopicUnavailable,
    Unanswered,
)
from txrocket.console.markup import notice, prose
from txrocket.console.visit import Mistake, Page, Visit
from txrocket.hosting.web import HttpError
from txrocket.ops.reach import PartlyDone
from txrocket.ops.reset import NoSuchGroup


def status_of(error: RocketError) -> int:
    if isinstance(error, HttpError):
        return error.status
    if isinstance(error, TopicNotFound | NoSuchGroup) and not isinstance(error, TopicUnavailable):
        return 404
    return 400 if isinstance(error, InvalidArgument) else 503


def title_of(error: RocketError) -> str:
    if isinstance(error, PartlyDone):
        return "Only partly done"
    if isinstance(error, Refusal):
        return "A server refused"
    if isinstance(error, Unanswered | TopicUnavailable):
        return "The cluster did not answer"
    return "Not found" if status_of(error) == 404 else "That did not work"


def mistake_notice(mistake: Mistake) -> Tag:
    error = mistake.show()
    return notice(f"{title_of(error)}: ", prose(str(error)), tone="bad")


def failure_page(visit: Visit, error: RocketError, is_repeatable: bool = False) -> Page:
    # The text may begin with a name, whose case has to stay.
    cause = "" if isinstance(error, PartlyDone) else "Cause: "
    way_out = (
        t.a("Back", href=visit.back_or("/")) if visit.origin() else t.a("To the overview", href="/")
    )
    content = [notice(cause, prose(str(error)), tone="bad"), t.p(way_out)]
    return Page(title_of(error), content, is_retried=is_repeatable and status_of(error) == 503)
