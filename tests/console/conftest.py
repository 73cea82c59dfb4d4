import itertools

import pytest

from tests.support.console import Visitor, running_console
from tests.support.live import LiveClient
from txrocket import GiveUp, Message, blocking


@pytest.fixture
def console(rocketmq):
    with running_console(rocketmq.namesrv) as url:
        yield url


@pytest.fixture
def kill_one(rocketmq, producer):
    """Makes a message a dead letter of the group billing."""

    def kill_one(message=None, reason="it is poison"):
        def handle(_):
            raise GiveUp(reason)

        subscriptions, options = {"Orders": "*"}, {"max_retries": 0}
        with blocking.PushConsumer(None, "billing", subscriptions, handle, **options):
            producer.send(message or Message("Orders", "poison", keys="order-7"))
            rocketmq.wait_for_dead_letters("billing")

    return kill_one


@pytest.fixture
def visitor(console):
    return Visitor(console)


@pytest.fixture
def wire(rocketmq, running):
    """A plain connection to the broker, which has the topic Orders with 4 queues."""
    client = running(LiveClient(rocketmq.brokers["broker-a"]))
    client.create_topic()
    return client


@pytest.fixture
def kill_many(rocketmq, producer):
    """Gives the group billing that many more dead letters, whose bodies are numbers."""
    numbers = itertools.count()

    def kill_many(count):
        with blocking.PushConsumer(
            None, "billing", {"Orders": "*"}, lambda _: 1 / 0, max_retries=0
        ):
            bodies = [str(next(numbers)) for _ in range(count)]
            producer.send_batch([Message("Orders", body) for body in bodies])
            rocketmq.wait_for_dead_letters("billing", int(bodies[-1]) + 1)

    return kill_many
