"""Stock Java clients of one version, opened against one name server and closed together."""

import time
import uuid
from contextlib import ExitStack

from interop.harness.driver import Driver, JavaObject
from interop.harness.messages import Received

CONSUMER_CLASSES = ("PushConsumer", "PullConsumer", "LitePullConsumer")

# The defaults of 5 to 30 s would be most of the suite's time.
_SHORT_INTERVALS_MS = {
    "pollNameServerInterval": 500,
    "heartbeatBrokerInterval": 1000,
    "persistConsumerOffsetInterval": 200,
}


def unique_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


class Clients(ExitStack):
    """`settings` are bean properties of the stock client, such as `vipChannelEnabled=True`."""

    def __init__(self, driver: Driver, namesrv_address: str) -> None:
        super().__init__()
        self._driver = driver
        self._namesrv_address = namesrv_address

    def producer(self, *, headers: str = "JSON", **settings: object) -> JavaObject:
        settings = {"producerGroup": unique_name("producers"), "sendMsgTimeout": 10_000, **settings}
        return self._open("Producer", headers, **settings)

    def consumer(
        self,
        class_name: str,
        topic: str,
        tags: str = "*",
        *,
        group: str | None = None,
        headers: str = "JSON",
        **settings: object,
    ) -> JavaObject:
        settings = {"consumerGroup": group or unique_name("consumers"), **settings}
        return self._open(class_name, topic, tags, headers, **settings)

    def admin(self) -> JavaObject:
        return self._open("Admin")

    def _open(self, class_name: str, *arguments: object, **settings: object) -> JavaObject:
        settings = {"namesrvAddr": self._namesrv_address, **_SHORT_INTERVALS_MS, **settings}
        client = self._driver.open(class_name, *arguments, settings)
        self.callback(client.close)
        return client


def receive(consumer: JavaObject, count: int, timeout_s: float = 30) -> list[Received]:
    """Poll for `count` messages, and once more so that a surplus shows too."""
    received: list[Received] = []
    deadline = time.monotonic() + timeout_s
    while len(received) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{len(received)} of {count} messages arrived in {timeout_s} s")
        received += consumer.poll(50)
    return [*received, *consumer.poll(50)]
