import pytest

from tests.support.console import running_console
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
