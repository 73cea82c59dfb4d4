"""Turns a subscription's expression into what the store selects by."""

from functools import lru_cache
from typing import Final

from txrocket.filter.tags import tag_codes
from txrocket.store.lookup import EVERYTHING, Selection
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, Refusal, quoted

MAX_EXPRESSION_LENGTH: Final = 32767


@lru_cache(maxsize=1024)
def compile_selection(expression_type: str | None, expression: str | None) -> Selection:
    expression = expression or ""
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise _unparsable(f"a subscription has at most {MAX_EXPRESSION_LENGTH} characters")
    if expression_type and expression_type != "TAG":
        raise BadRequest(f"this broker cannot filter by {quoted(expression_type)}")
    codes = tag_codes(expression)
    if codes is None:
        return EVERYTHING
    if not codes:
        raise _unparsable(f"the subscription {quoted(expression)} names no tag")
    return Selection(codes)


def _unparsable(remark: str) -> Refusal:
    return Refusal(ResponseCode.SUBSCRIPTION_PARSE_FAILED, remark)
