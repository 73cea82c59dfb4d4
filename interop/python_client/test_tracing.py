"""Trace context between our middleware and OpenTelemetry's instrumentation of the Java client."""

from contextlib import closing

from interop.harness.clients import unique_name
from tests.support.spans import Spans
from txrocket import Message


def test_a_trace_passes_through_java_and_back(address, broker, driver_of, style, topic, group):
    broker.create_topic(relayed := unique_name("relayed"))
    spans = Spans()
    options = {"middleware": spans.middleware}
    style.start("Producer", address, **options).send(Message(topic, "hello"))
    style.start("PushConsumer", address, group, {relayed: "*"}, style.handler(id), **options)
    java = driver_of("otel-4.9.7")
    with closing(java.open("TracedRelay", address, unique_name("relay"), topic, relayed)):
        (processed,) = spans.named(f"process {relayed}")
    (sent,) = spans.named(f"send {topic}")
    assert processed.context.trace_id == sent.context.trace_id
    assert processed.parent.span_id != sent.context.span_id  # it is that of Java's send
