"""OpenTelemetry's SDK, with the spans kept in memory."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.live import wait_until
from txrocket.otel import Tracing


class Spans:
    def __init__(self):
        self._exporter, self.provider = (
            InMemorySpanExporter(),
            TracerProvider(shutdown_on_exit=False),
        )
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer, self.middleware = self.provider.get_tracer("test"), [Tracing(self.provider)]

    def named(self, name, count=1):
        """Once that many have ended."""

        def found():
            return [span for span in self._exporter.get_finished_spans() if span.name == name]

        wait_until(lambda: len(found()) >= count)
        return found()
