"""Turns a subscription's expression into what the store selects by, once for each."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Final

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.filter.sql import SqlError, compile_sql
from txrocket.filter.tags import tag_codes
from txrocket.store.lookup import EVERYTHING, MAX_SCANNED_ENTRIES, Selection
from txrocket.wire.bodies import Subscription
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.properties import RETRY_TOPIC
from txrocket.wire.property_tests import PropertyTest

MAX_TAGS_LENGTH: Final = 32767
_SQL: Final = "SQL92"
# A large filter scans fewer records at a time, so that no scan takes more than some 10 ms.
_TERMS_A_SCAN: Final = 16_000


class Filters:
    def __init__(self, config: BrokerConfig) -> None:
        self._config = config

    def compile(self, expression_type: str | None, expression: str | None) -> Selection:
        if expression_type in (None, "", "TAG"):
            selection = _by_tags(expression or "")
        elif expression_type != _SQL:
            raise BadRequest(f"this broker cannot filter by {quoted(expression_type or '')}")
        elif not self._config.sql_enabled:
            raise BadRequest("SQL92 filters are switched off (enablePropertyFilter in broker.conf)")
        else:
            selection = _by_sql(expression or "")
        if isinstance(selection, str):
            raise Refusal(ResponseCode.SUBSCRIPTION_PARSE_FAILED, selection)
        return selection

    def for_retries(self, subscriptions: Mapping[str, Subscription]) -> Selection:
        """With `filterSupportRetry`, a retry must still pass the filter of its first topic."""
        tests = {
            topic: self.compile(_SQL, subscription.sub_string).test
            for topic, subscription in subscriptions.items()
            if self._config.filter_retries and subscription.expression_type == _SQL
        }

        def passes(properties: dict[str, str]) -> bool:
            test = tests.get(properties.get(RETRY_TOPIC, ""))
            return test is None or test.passes(properties)

        names = {RETRY_TOPIC}.union(*[test.names for test in tests.values() if test])
        return Selection(None, PropertyTest(passes, tuple(names)), 32) if tests else EVERYTHING


# These return a complaint rather than raise it, so that it is remembered too.


@lru_cache(maxsize=1024)
def _by_tags(expression: str) -> Selection | str:
    if len(expression) > MAX_TAGS_LENGTH:
        return f"a tag subscription has at most {MAX_TAGS_LENGTH} characters"
    codes = tag_codes(expression)
    if codes is None:
        return EVERYTHING
    return Selection(codes) if codes else f"the subscription {quoted(expression)} names no tag"


@lru_cache(maxsize=1024)
def _by_sql(expression: str) -> Selection | str:
    try:
        sql = compile_sql(expression)
    except SqlError as error:
        return str(error)
    return Selection(None, sql.test, min(MAX_SCANNED_ENTRIES, _TERMS_A_SCAN // sql.size))
