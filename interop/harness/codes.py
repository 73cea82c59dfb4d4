"""The response codes that tests expect of a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from interop.harness.driver import JavaError


class Code(IntEnum):
    SYSTEM_ERROR = 1
    MESSAGE_ILLEGAL = 13
    NO_PERMISSION = 16
    TOPIC_NOT_EXIST = 17
    QUERY_NOT_FOUND = 22
    SUBSCRIPTION_PARSE_FAILED = 23
    CONSUMER_NOT_ONLINE = 206


@contextmanager
def refused_with(code: Code) -> Iterator[None]:
    """Fail unless the block ends in a Java exception that carries `code`."""
    try:
        yield
    except JavaError as error:
        if error.code != code:
            raise AssertionError(f"expected {code!r}, not code {error.code}") from error
    else:
        raise AssertionError(f"expected {code!r}, but the request succeeded")
