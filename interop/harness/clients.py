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

    def producer(
        self, *, headers: str = "JSON", traced: bool = False, **settings: object
    ) -> JavaObject:
        return self.open("Producer", headers, traced, **_producer_settings(settings))

    def transaction_producer(self, topic: str, **settings: object) -> JavaObject:
        """A producer that the brokers of `topic` know already, and so can check back with."""
        return self.open("TransactionProducer", topic, **_producer_settings(settings))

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
        return self.open(class_name, topic, tags, headers, **settings)

    def listener(
        self,
        topic: str,
        expression: str = "*",
        *,
        group: str | None = None,
        sql: bool = False,
        orderly: bool = False,
        traced: bool = False,
        failures: int = 0,
        retry_level: int = 0,
        **settings: object,
    ) -> JavaObject:
        """A push consumer with the choices of `Listening.java`."""
        listening = {
            "sql": sql,
            "orderly": orderly,
            "traced": traced,
            "failures": failures,
            "retryLevel": retry_level,
        }
        settings = {"consumerGroup": group or unique_name("consumers"), **settings}
        return self.open("PushConsumer", topic, expression, "JSON", listening, **settings)

    def admin(self, **settings: object) -> JavaObject:
        return self.open("Admin", **settings)

    def open(self, class_name: str, *arguments: object, **settings: object) -> JavaObject:
        """Any class of the driver whose constructor takes the settings last."""
        settings = {"namesrvAddr": self._namesrv_address, **_SHORT_INTERVALS_MS, **settings}
        client = self._driver.open(class_name, *arguments, settings)
        self.callback(client.close)
        return client


def _producer_settings(settings: dict[str, object]) -> dict[str, object]:
    return {"producerGroup": unique_name("producers"), "sendMsgTimeout": 10_000, **settings}


def receive(consumer: JavaObject, count: int, timeout_s: float = 30) -> list[Received]:
    """Poll for `count` messages, and once more so that a surplus shows too."""
    received: list[Received] = []
    deadline = time.monotonic() + timeout_s
    while len(received) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{len(received)} of {count} messages arrived in {timeout_s} s")
        received += consumer.poll(50)
    return [*received, *consumer.poll(50)]
