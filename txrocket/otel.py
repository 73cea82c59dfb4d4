"""OpenTelemetry spans for sends and handlers. It needs the extra: `pip install ".[otel]"`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final

from opentelemetry import context, propagate, trace
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from txrocket import Handling, Message, Middleware, ReceivedMessage, Sending, __version__
from txrocket.runtime.timing import epoch_ms
from txrocket.wire.properties import MESSAGE_GROUP, TRACE_CONTEXT

__all__ = ["Tracing"]

_PARENT: Final = "traceparent"


class Tracing(Middleware):
    """Gives each send a `send` span and each call of a handler a `process` span, by OpenTelemetry's
    conventions for messaging.

    The context travels in a message's properties, where OpenTelemetry's instrumentation of Apache's
    Java clients also keeps it. A message's span continues its sender's trace; a batch's span links
    to the senders of all its messages.

    Args:
        tracer_provider: In place of the global one.
        propagator: In place of the global one.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        propagator: TextMapPropagator | None = None,
    ) -> None:
        self._tracer = trace.get_tracer("txrocket", __version__, tracer_provider)
        self._own_propagator = propagator

    @property
    def _propagator(self) -> TextMapPropagator:
        return self._own_propagator or propagate.get_global_textmap()

    @contextmanager
    def around_send(self, sending: Sending) -> Iterator[None]:
        attributes = _attributes("send", sending)
        if len(messages := sending.messages) == 1:
            attributes |= _of_outgoing(messages[0], sending.is_transaction)
        with self._span(SpanKind.PRODUCER, attributes) as span:
            carrier: dict[str, str] = {}
            self._propagator.inject(carrier)
            for message in messages:
                own = {
                    k: v for k, v in message.properties.items() if k not in self._propagator.fields
                }
                message.properties = own | {name: text for name, text in carrier.items() if text}
            yield
            if results := sending.results:
                span.set_attribute("messaging.destination.partition.id", str(results[0].queue.id))
            if len(results) == 1:
                span.set_attribute("messaging.message.id", results[0].message_id)

    @contextmanager
    def around_handler(self, handling: Handling) -> Iterator[None]:
        attributes = _attributes("process", handling)
        attributes["messaging.consumer.group.name"] = handling.group
        senders = [self.context_of(message) for message in handling.messages]
        sent = (trace.get_current_span(each).get_span_context() for each in senders)
        links = list({each.span_id: Link(each) for each in sent if each.is_valid}.values())
        if len(senders) == 1:
            attributes |= _of_received(handling.messages[0])
        # Never the ambient context, which is that of whoever started the consumer.
        token = context.attach(senders[0] if len(senders) == 1 else context.Context())
        try:
            with self._span(SpanKind.CONSUMER, attributes, links):
                yield
        finally:
            context.detach(token)

    def context_of(self, message: ReceivedMessage) -> context.Context:
        """Its sender's context and baggage, for a span of your own around a pulled message.

        Args:
            message: One that any consumer has received.
        """
        carrier = message.properties
        if TRACE_CONTEXT in carrier:  # a 5.x SDK's field for it
            carrier.setdefault(_PARENT, carrier[TRACE_CONTEXT])
        return self._propagator.extract(carrier, context.Context())

    @contextmanager
    def _span(
        self, kind: SpanKind, attributes: dict[str, Any], links: Sequence[Link] = ()
    ) -> Iterator[Span]:
        known = {name: value for name, value in attributes.items() if value not in (None, ())}
        words = known["messaging.operation.name"], known.get("messaging.destination.name")
        name = " ".join(filter(None, words))
        with self._tracer.start_as_current_span(name, None, kind, known, links) as span:
            try:
                yield span
            except BaseException as error:
                span.set_attribute("error.type", type(error).__qualname__)
                span.set_status(StatusCode.ERROR)
                raise


def _attributes(operation: str, call: Sending | Handling) -> dict[str, Any]:
    topics, count = {message.topic for message in call.messages}, len(call.messages)
    return {
        "messaging.system": "rocketmq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.client.id": call.client_id,
        "messaging.rocketmq.namespace": call.namespace or "",
        "messaging.destination.name": topics.pop() if len(topics) == 1 else None,
        "messaging.batch.message_count": count if count != 1 else None,
    }


def _labels(message: Message | ReceivedMessage) -> dict[str, Any]:
    return {
        "messaging.rocketmq.message.tag": message.tag,
        "messaging.rocketmq.message.keys": message.keys,
        "messaging.rocketmq.message.group": message.properties.get(MESSAGE_GROUP),
    }


def _of_outgoing(message: Message, is_transaction: bool) -> dict[str, Any]:
    kind = "delay" if message.delay_level or message.deliver_at else "normal"
    due_ms = epoch_ms(message.deliver_at) if message.deliver_at else None
    return _labels(message) | {
        "messaging.message.body.size": len(message.body),
        "messaging.rocketmq.message.type": "transaction" if is_transaction else kind,
        "messaging.rocketmq.message.delay_time_level": message.delay_level or None,
        "messaging.rocketmq.message.delivery_timestamp": due_ms,
    }


def _of_received(message: ReceivedMessage) -> dict[str, Any]:
    return _labels(message) | {
        "messaging.message.id": message.message_id,
        "messaging.destination.partition.id": str(message.queue.id),
    }
