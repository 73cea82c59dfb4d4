from contextlib import ExitStack

import pytest

from txrocket import blocking


@pytest.fixture
def running(rocketmq):
    """Starts a client, and stops it before the cluster."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def producer(running):
    return running(blocking.Producer())
