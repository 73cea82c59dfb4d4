import contextvars
import queue
from contextlib import contextmanager, suppress

import pytest

from tests.support.styles import PATIENCE_S
from txrocket import InvalidArgument, Message, Middleware, Refusal, blocking

TENANT = contextvars.ContextVar("tenant", default=None)


class Noting(Middleware):
    def __init__(self, name, notes):
        self._name, self._notes = name, notes

    @contextmanager
    def around_send(self, sending):
        for message in sending.messages:
            message.properties["via"] = message.properties.get("via", "") + self._name
        self._notes.append(f"{self._name} before")
        try:
            yield
        finally:
            self._notes.append(f"{self._name} after {len(sending.results)}")


class Tenants(Middleware):
    @contextmanager
    def around_send(self, sending):
        sending.messages[0].properties["tenant"] = TENANT.get()
        yield

    @contextmanager
    def around_handler(self, handling):
        token = TENANT.set(handling.messages[0].properties["tenant"])
        try:
            yield
        finally:
            TENANT.reset(token)


class Swallowing(Middleware):
    def around_send(self, sending):
        return suppress(Exception)

    def around_handler(self, handling):
        return suppress(Exception)


def test_every_way_to_send_passes_through_it_in_order(rocketmq, style):
    notes, message = [], Message("Orders", "hello")
    middleware = Noting("a", notes), Noting("b", notes)
    producer = style.start("Producer", rocketmq.namesrv, middleware=middleware)
    producer.send(message=message, order_key="7")
    producer.send_batch(iter([message, message]))
    producer.send_oneway(message)
    with producer.transaction(message):
        assert len(notes) == 16
    assert notes[:4] == ["a before", "b before", "b after 1", "a after 1"]
    assert notes[7::4] == ["a after 2", "a after 0", "a after 1"]
    assert [m.properties for m in rocketmq.wait_for_messages("Orders", 5)] == [{"via": "ab"}] * 5
    assert message.properties == {}


def test_it_sees_the_senders_context_and_gives_the_handler_its_own(rocketmq, style):
    seen = queue.SimpleQueue()
    handle = style.handler(lambda message: seen.put((message.body, TENANT.get())))
    style.start(
        "PushConsumer", rocketmq.namesrv, "g", {"Orders": "*"}, handle, middleware=[Tenants()]
    )
    producer = style.start("Producer", rocketmq.namesrv, middleware=[Tenants()])

    def send_as(tenant):
        TENANT.set(tenant)
        return producer.real.send(Message("Orders", tenant))

    for tenant in ("north", "south"):
        style.run(lambda: send_as(tenant))  # noqa: B023
    TENANT.set(None)
    assert {seen.get(timeout=PATIENCE_S) for _ in "ab"} == {
        (b"north", "north"),
        (b"south", "south"),
    }


def test_it_can_prevent_a_send_but_not_hide_a_failure(rocketmq, style):
    class Refusing(Middleware):
        def around_send(self, sending):
            raise PermissionError("not today")

    with pytest.raises(PermissionError):
        style.start("Producer", rocketmq.namesrv, middleware=[Refusing()]).send(Message("A", "x"))
    assert rocketmq.requests("send") == []
    rocketmq.faults.fail_sends(code=13)
    with pytest.raises(Refusal):
        style.start("Producer", rocketmq.namesrv, middleware=[Swallowing()]).send(Message("A", "x"))


def test_it_can_skip_a_message_or_forgive_its_handler(rocketmq, producer, style):
    class Picky(Middleware):
        @contextmanager
        def around_handler(self, handling):
            handling.skip = handling.messages[0].body == b"duplicate"
            if handling.messages[0].body == b"refused":
                raise PermissionError
            yield

    def handle(message):
        handled.append(message.body)
        raise ValueError

    handled, options = [], {"middleware": [Swallowing(), Picky()], "start_from": "first"}
    producer.send_batch(Message("Orders", body) for body in ("duplicate", "refused", "new"))
    style.start("PushConsumer", None, "g", {"Orders": "*"}, style.handler(handle), **options)
    rocketmq.wait_until_caught_up("g", "Orders")
    assert (handled, rocketmq.delayed()) == ([b"new"], [])


@pytest.mark.parametrize("middleware", [Middleware(), [Middleware], [print]])
def test_what_is_no_list_of_middleware_is_refused(middleware):
    with pytest.raises(InvalidArgument, match="list of instances"):
        blocking.Producer("127.0.0.1:1", middleware=middleware)
