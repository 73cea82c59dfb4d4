from datetime import datetime, timezone

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.trace import SpanKind, StatusCode

from tests.support.spans import Spans
from txrocket import Message, Refusal, blocking
from txrocket.otel import Tracing

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
PARENT = f"00-{TRACE_ID}-b7ad6b7169203331-01"


@pytest.fixture
def spans():
    return Spans()


def consume(style, spans, handle, **options):
    options |= {"middleware": spans.middleware, "start_from": "first"}
    return style.start(
        "PushConsumer", None, "billing", {"Orders": "*"}, style.handler(handle), **options
    )


def test_one_trace_runs_from_the_request_through_the_send_to_the_handlers_own_work(
    rocketmq, style, spans
):
    def handle(message):
        spans.tracer.start_span("charge", attributes={"shop": baggage.get_baggage("shop")}).end()

    consumer = consume(style, spans, handle)
    producer = style.start("Producer", middleware=spans.middleware)
    request = spans.tracer.start_span("POST /orders")

    def send():
        token = context.attach(trace.set_span_in_context(request, baggage.set_baggage("shop", "n")))
        sent = producer.real.send(Message("Orders", "hello", tag="paid", keys=["a", "b"]))
        if style.module is blocking:  # a task's context ends with it
            context.detach(token)
        return sent

    result = style.run(send)
    (sent,), (processed,), (charged,) = map(
        spans.named, ("send Orders", "process Orders", "charge")
    )
    parents = [span.parent.span_id for span in (sent, processed, charged)]
    assert parents == [span.get_span_context().span_id for span in (request, sent, processed)]
    assert (sent.kind, processed.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert charged.attributes["shop"] == "n"
    shared = {
        "messaging.system": "rocketmq",
        "messaging.rocketmq.namespace": "",
        "messaging.destination.name": "Orders",
        "messaging.destination.partition.id": str(result.queue.id),
        "messaging.message.id": result.message_id,
        "messaging.rocketmq.message.tag": "paid",
        "messaging.rocketmq.message.keys": ("a", "b"),
    }
    assert sent.attributes == shared | {
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.client.id": producer.client_id,
        "messaging.message.body.size": 5,
        "messaging.rocketmq.message.type": "normal",
    }
    assert processed.attributes == shared | {
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.client.id": consumer.client_id,
        "messaging.consumer.group.name": "billing",
    }


def test_failures_are_marked(rocketmq, style, spans):
    producer = style.start("Producer", middleware=spans.middleware)
    rocketmq.faults.fail_sends(1, code=13)
    with pytest.raises(Refusal):
        producer.send(Message("Orders", "refused"))
    producer.send(Message("Orders", "poison"))
    consume(style, spans, lambda message: 1 / 0)
    failed = spans.named("send Orders")[0], spans.named("process Orders")[0]
    assert [span.attributes["error.type"] for span in failed] == ["Refusal", "ZeroDivisionError"]
    assert {span.status.status_code for span in failed} == {StatusCode.ERROR}


def test_a_batch_links_to_its_senders_and_has_no_parent(rocketmq, style, spans):
    producer = style.start("Producer", middleware=spans.middleware)
    for _ in range(2):
        producer.send_batch([Message("Orders", "x")] * 2, order_key="7")
    with spans.tracer.start_as_current_span("start-up"):
        consume(style, spans, len, batch_size=4)
    sent, (processed,) = spans.named("send Orders", 2), spans.named("process Orders")
    assert [link.context.span_id for link in processed.links] == [s.context.span_id for s in sent]
    assert (processed.parent, processed.attributes["messaging.batch.message_count"]) == (None, 4)


def test_the_kinds_of_message(rocketmq, running, spans):
    producer = running(blocking.Producer(middleware=spans.middleware))
    producer.send(Message("Orders", "x", deliver_at=datetime.fromtimestamp(5, timezone.utc)))
    with producer.transaction(Message("Orders", "x")):
        pass
    timed, half = (span.attributes for span in spans.named("send Orders", 2))
    assert timed["messaging.rocketmq.message.delivery_timestamp"] == 5000
    kinds = [each["messaging.rocketmq.message.type"] for each in (timed, half)]
    assert kinds == ["delay", "transaction"]


def test_a_forwarded_message_carries_only_its_new_context(rocketmq, running, spans):
    stale = {"traceparent": PARENT, "tracestate": "old=1", "shop": "north"}
    running(blocking.Producer(middleware=spans.middleware)).send(
        Message("Orders", "x", properties=stale)
    )
    properties = rocketmq.messages("Orders")[0].properties
    assert properties.keys() == {"traceparent", "shop"}
    assert TRACE_ID not in properties["traceparent"]


@pytest.mark.parametrize(
    ("name", "text", "is_valid"),
    [("traceparent", PARENT, True), ("TRACE_CONTEXT", PARENT, True), ("traceparent", "?", False)],
)
def test_the_context_of_a_message_from_elsewhere(rocketmq, producer, name, text, is_valid):
    producer.send(Message("Orders", "x", properties={name: text}))
    sender = trace.get_current_span(Tracing().context_of(rocketmq.messages("Orders")[0]))
    assert sender.get_span_context().trace_id == (int(TRACE_ID, 16) if is_valid else 0)
