import gc
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings
from twisted.logger import formatEvent, globalLogPublisher

from tests.support.broker import Rig
from txrocket import blocking

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure():
    # A background job ignores SIGINT, and so would the commands that tests start and interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


def pytest_collection_finish():
    gc.freeze()  # so that the collection after each test has little to look through


class Log:
    def __init__(self):
        self.events = []

    def lines(self, level):
        return [formatEvent(e) for e in self.events if e["log_level"].name == level]

    def take_failures(self):
        failures = [event["log_failure"] for event in self.events if "log_failure" in event]
        self.events[:] = [event for event in self.events if "log_failure" not in event]
        return failures


@pytest.fixture(autouse=True)
def log():
    """What was logged. A traceback or an unhandled Deferred in it fails the test."""
    log = Log()
    globalLogPublisher.addObserver(log.events.append)
    yield log
    gc.collect()
    globalLogPublisher.removeObserver(log.events.append)
    assert not [failure.getTraceback() for failure in log.take_failures()]
    assert not [e for e in log.events if formatEvent(e).startswith("Unable to format")]


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture
def client(rig):
    return rig.client


@pytest.fixture
def running(rocketmq):
    """Starts a client, and stops it before the cluster."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def producer(running):
    return running(blocking.Producer())
