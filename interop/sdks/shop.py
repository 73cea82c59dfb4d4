"""An application that uses every type of message and kind of consumer, and keeps its books."""

import time

from interop.harness.waiting import wait_until
from interop.sdks.clients import TIMEOUT_S, Sdk
from interop.sdks.drivers import SdkError
from interop.sdks.messages import Draft, View, whole_second_after

_PUSHED = "pushed"
# A kill of txrocket may lose the acks of this last stretch of time.
_ACKS_ARE_NOTED_S = 1


class Shop:
    """A producer, and a simple, a push and a FIFO push consumer in a group each, on one topic."""

    def __init__(self, sdk: Sdk) -> None:
        self.sdk = sdk
        self.topic = topic = sdk.cluster.topic()
        self.producer = sdk.producer(topic)
        self.simple = sdk.simple_consumer(topic)
        self.pushed = {
            "push": sdk.push_consumer(topic, _PUSHED),
            "FIFO push": sdk.push_consumer(topic, _PUSHED, group=sdk.cluster.group(fifo=True)),
        }
        self.promised: set[str] = set()  # The ids of all that the broker has acknowledged.
        self.backlog: set[str] = set()  # Further ids, which only the simple consumer takes.
        self.acked: list[View] = []

    def send(self, body: bytes = b"normal", **fields: object) -> None:
        draft = Draft(self.topic, body, _PUSHED, **fields)
        self.promised.add(self.producer.send(draft)["message_id"])

    def try_to_add_to_backlog(self) -> bool:
        try:
            self.backlog.add(self.producer.send(Draft(self.topic, b"backlog"))["message_id"])
        except SdkError:
            return False
        return True

    def begin(self, **properties: str) -> str:
        return self.producer.begin(
            Draft(self.topic, b"transaction", _PUSHED, properties=properties)
        )

    def commit(self, message_id: str) -> None:
        self.producer.commit(message_id)
        self.promised.add(message_id)

    def send_each_type(self) -> None:
        self.send(b"delay", deliver_at_ms=whole_second_after(0.5))
        self.send()
        self.send(b"fifo", message_group="order-1")
        self.commit(self.begin())

    def wait_for_push_consumers(self) -> None:
        for name, seen in self.pushed.items():
            wait_until(
                lambda seen=seen: self.promised <= _ids(seen.so_far()),
                f"{self.sdk.language}'s {name} consumer to have every message",
                TIMEOUT_S,
            )

    def wait_for_simple_consumer(self) -> None:
        while not self.promised | self.backlog <= _ids(self.acked):
            self._ack(self.simple.receive(1))

    def try_to_receive(self) -> bool:
        try:
            views = self.simple.poll()
        except SdkError:
            return False
        self._ack(views)
        return True

    def _ack(self, views: list[View]) -> None:
        # A send that was repeated may be stored twice, and a driver knows one handle an id.
        for view in {view.message_id: view for view in views}.values():
            self.simple.ack(view)
        self.acked += views

    def wait_for_consumers_to_recover(self) -> None:
        """Each client reconnects in its own time, and a simple consumer fails until it has."""
        wait_until(self.try_to_receive, f"a receive by {self.sdk.language}", TIMEOUT_S)
        self.wait_for_consumers()

    def wait_for_consumers(self) -> None:
        self.wait_for_push_consumers()
        self.wait_for_simple_consumer()

    def surplus(self) -> dict[str, int]:
        """For each consumer, its deliveries beyond one of each promised message."""
        seen = {"simple": self.acked} | {name: its.so_far() for name, its in self.pushed.items()}
        return {name: len(views) - len(self.promised) for name, views in seen.items()}


def open_shop(sdk: Sdk) -> Shop:
    """One that has been seen to work."""
    shop = Shop(sdk)
    shop.send_each_type()
    shop.wait_for_consumers()
    return shop


def let_acks_be_noted() -> None:
    """Before a kill. A lost ack fails no scenario, but shuts a FIFO queue until it times out."""
    time.sleep(_ACKS_ARE_NOTED_S)


def _ids(views: list[View]) -> set[str]:
    return {view.message_id for view in views}
