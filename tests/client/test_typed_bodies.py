import dataclasses
import functools
import json
import queue
import subprocess
import sys
from collections.abc import Sequence
from datetime import date

import attrs
import msgspec
import pydantic
import pytest

from tests.support.styles import PATIENCE_S
from txrocket import GiveUp, InvalidArgument, Message, ReceivedMessage, UndecodableBody
from txrocket.client._chain import Chain
from txrocket.client.consuming.handlers import Handlers, PartlyFailed, error_for
from txrocket.wire.records import Record


@dataclasses.dataclass
class Plain:
    item: str
    due: date


@attrs.frozen
class WithAttrs:
    item: str
    due: date


class Struct(msgspec.Struct):
    item: str
    due: date


class Model(pydantic.BaseModel):
    item: str
    due: date


class Paid(msgspec.Struct, tag=True):
    amount: int


class Refunded(Paid):
    pass


KINDS = [Plain, WithAttrs, Struct, Model]
FIELDS = {"item": "茶", "due": date(2030, 1, 2)}
BODY = '{"item":"茶","due":"2030-01-02"}'.encode()


def received(body=BODY):
    return ReceivedMessage(Record("Orders", 0, body, {}, 0, 0, 0, b"", b""), "Orders", None)


def caller_of(handler, takes_lists=False):
    return Handlers(handler, takes_lists, Chain((), "billing", None, str)).plain


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_the_same_json(kind):
    assert json.loads(Message("Orders", kind(**FIELDS)).body) == json.loads(BODY)
    assert received().decode(kind) == kind(**FIELDS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("body", "word"),
    [(b'{"item":"a"}', "due"), (b'{"item":5,"due":"2030-01-02"}', "item"), (b"\xff", "JSON")],
)
def test_a_body_that_does_not_fit_names_its_fault_in_a_line(kind, body, word):
    with pytest.raises(
        UndecodableBody, match=rf"^the body does not fit {kind.__name__}: .*{word}.*$"
    ):
        received(body).decode(kind)


def test_a_pydantic_alias_is_used_both_ways():
    class Aliased(pydantic.BaseModel):
        order_id: int = pydantic.Field(alias="orderId")

    assert received(Message("Orders", Aliased(orderId=7)).body).decode(Aliased).order_id == 7


@pytest.mark.parametrize("body", [5, {"a": 1}, Plain])
def test_what_is_no_body_is_still_refused(body):
    with pytest.raises(TypeError):
        Message("Orders", body)


def test_the_annotation_is_found_on_any_kind_of_callable():
    got = []

    def quoted(order: "Plain", unknown: "Missing" = None):  # noqa: F821
        got.append(order)

    def with_a_setting(setting, order: Plain):
        got.append(order)

    class Service:
        def __call__(self, order: "Plain"):
            got.append(order)

    @functools.wraps(quoted)
    def passing_on(*arguments):
        quoted(*arguments)

    handlers = (
        quoted,
        functools.partial(with_a_setting, 1),
        Service(),
        Service().__call__,
        passing_on,
    )
    for handler in handlers:
        caller_of(handler)(received())
    assert got == [Plain(**FIELDS)] * len(handlers)


def test_a_union_and_the_message_beside_the_body():
    def handle(event: Paid | Refunded, message: ReceivedMessage):
        got.append((event, message.topic))

    got = []
    caller_of(handle)(received(Message("Orders", Refunded(5)).body))
    assert got == [(Refunded(5), "Orders")]


def test_any_other_handler_gets_the_message_as_ever(caplog):
    def typed(order: Plain): ...

    @functools.wraps(typed)
    def decoding_for_itself(message): ...

    def plain(message: ReceivedMessage): ...

    def for_type_checkers(message: "txrocket.ReceivedMessage"): ...  # noqa: F821

    def unknown(order: "Missing"): ...  # noqa: F821

    for handler in (decoding_for_itself, plain, for_type_checkers, unknown, print, [].append):
        assert caller_of(handler) is handler
    assert [record.args[0] for record in caplog.records] == ["Missing"]


def test_a_type_that_cannot_work_is_refused_at_the_start():
    def one(order: Plain): ...

    def many(orders: Sequence[Plain]): ...

    def untagged(order: Plain | WithAttrs): ...

    for handler, takes_lists in [(one, True), (many, False), (untagged, False)]:
        with pytest.raises(InvalidArgument):
            caller_of(handler, takes_lists)


@pytest.mark.parametrize("failure", [None, KeyError()])
def test_each_message_of_a_batch_has_its_own_fate(failure):
    def handle(orders: list[Plain], messages: list[ReceivedMessage]):
        assert (orders, messages) == ([Plain(**FIELDS)], [good])
        if failure:
            raise failure

    good, bad = received(), received(b"{}")
    with pytest.raises(PartlyFailed) as raised:
        caller_of(handle, takes_lists=True)([bad, good])
    assert error_for(good, raised.value) is failure
    assert isinstance(error_for(bad, raised.value), GiveUp)


@pytest.mark.parametrize("mode", [{}, {"pop": True}, {"batch_size": 2}], ids=str)
def test_a_poison_body_is_a_dead_letter_at_once_with_the_reason(rocketmq, style, mode):
    def one(order: Model):
        got.put(order)

    def many(orders: list[Model]):
        got.put(*orders)

    got, producer = queue.SimpleQueue(), style.start("Producer")
    producer.send_batch([Message("Orders", '{"item":"a"}'), Message("Orders", Model(**FIELDS))])
    handler = style.handler(many if "batch_size" in mode else one)
    style.start(
        "PushConsumer", None, "billing", {"Orders": "*"}, handler, start_from="first", **mode
    )
    assert got.get(timeout=PATIENCE_S) == Model(**FIELDS)
    (letter,) = rocketmq.wait_for_dead_letters("billing")
    assert letter.body == b'{"item":"a"}'
    assert "the body does not fit Model: due: Field required" in letter.failure
    assert rocketmq.delayed() == []


def test_the_client_needs_neither_pydantic_nor_opentelemetry():
    program = "import sys, txrocket.blocking, txrocket.aio; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not [name for name in modules if name.startswith(("pydantic", "opentelemetry", "prom"))]
