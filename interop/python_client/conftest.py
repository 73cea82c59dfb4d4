import logging
from contextlib import ExitStack

import pytest

from interop.python_client.inbox import Inbox
from tests.support.styles import style
from txrocket import blocking

__all__ = ["style"]


@pytest.fixture(autouse=True)
def _no_error_is_logged(caplog):
    yield
    assert not [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.ERROR]


@pytest.fixture
def address(namesrv, broker):
    return namesrv.address


@pytest.fixture
def running():
    """Starts a client, and stops it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def producer(running, address):
    return running(blocking.Producer(address))


@pytest.fixture
def manager(running, address):
    return running(blocking.Admin(address))


@pytest.fixture
def listen(running, address, topic, group):
    """Starts a push consumer of `topic`, and gives the Inbox that it fills."""

    def start(expression="*", act=None, **options):
        inbox = Inbox(act)
        consumer = blocking.PushConsumer(address, group, {topic: expression}, inbox, **options)
        inbox.consumer = running(consumer)
        return inbox

    return start
