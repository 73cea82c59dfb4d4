"""One SDK's clients of one cluster, which are closed together."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import pytest

from interop.harness import probe
from interop.harness.calls import RemoteObject
from interop.harness.waiting import wait_until
from interop.sdks import accounts
from interop.sdks.cluster import Cluster
from interop.sdks.drivers import SdkDriver, SdkError
from interop.sdks.messages import View

S = TypeVar("S")
T = TypeVar("T")

# Apache may bring a message back only when a poll of 20 s ends.
TIMEOUT_S = 90
_LONG_S = 600


class SimpleConsumer:
    def __init__(self, remote: RemoteObject, group: str) -> None:
        self.group = group
        self._remote = remote

    def poll(self, invisible_s: int = _LONG_S) -> list[View]:
        return self._remote.receive(32, invisible_s)

    def receive(self, count: int, invisible_s: int = _LONG_S) -> list[View]:
        """Poll until there are at least `count`, and ack none."""
        views: list[View] = []

        def has_enough() -> bool:
            views.extend(self.poll(invisible_s))
            return len(views) >= count

        wait_until(has_enough, f"{count} messages", TIMEOUT_S)
        return views

    def ack(self, view: View) -> None:
        self._remote.ack(view.message_id)

    def hide(self, view: View, invisible_s: int) -> None:
        self._remote.hide(view.message_id, invisible_s)


class Sightings:
    """All that a push consumer's listener, or a producer's checker, has been given."""

    def __init__(self, remote: RemoteObject) -> None:
        self._remote = remote
        self._views: list[View] = []

    def so_far(self) -> list[View]:
        self._views += self._remote.take()
        return list(self._views)

    def wait_for(self, count: int) -> list[View]:
        wait_until(lambda: len(self.so_far()) >= count, f"{count} deliveries", TIMEOUT_S)
        return list(self._views)


class Sdk(ExitStack):
    """On a guarded cluster its clients sign as the shop, unless `keys` is changed."""

    def __init__(self, driver: SdkDriver, cluster: Cluster) -> None:
        super().__init__()
        self.driver = driver
        self.language = driver.language
        self.cluster = cluster
        self.keys: probe.Keys | None = accounts.SHOP if cluster.is_guarded else None

    def producer(self, *topics: str) -> RemoteObject:
        return self._open("SdkProducer", topics)

    def simple_consumer(
        self,
        topic: str,
        expression: str = "*",
        *,
        sql: bool = False,
        group: str = "",
        poll_s: int = 0,
    ) -> SimpleConsumer:
        group = group or self.cluster.group()
        wanted = {"group": group, "topic": topic, "expression": expression, "sql": sql}
        remote = self._open("SdkSimpleConsumer", wanted, poll_s or self.cluster.poll_s)
        if self.cluster.is_apache and self.language == "python":
            # It does not wait for its Settings, and Apache fails a receive that overtakes them.
            time.sleep(1)
        return SimpleConsumer(remote, group)

    def push_consumer(
        self, topic: str, expression: str = "*", *, sql: bool = False, group: str = ""
    ) -> Sightings:
        group = group or self.cluster.group()
        wanted = {"group": group, "topic": topic, "expression": expression, "sql": sql}
        return Sightings(self._open("SdkPushConsumer", wanted))

    @contextmanager
    def route_refused(self, code: int) -> Iterator[None]:
        """Expect the error of a client that is refused a route with this code."""
        if self.language != "python":
            with pytest.raises(SdkError, match=f"response-code={code}"):
                yield
            return
        # It gives the reason only in its log.
        mentions = self.driver.sdk_log().count(f" {code}, ")
        with pytest.raises(SdkError, match="failed to fetch topic"):
            yield
        assert self.driver.sdk_log().count(f" {code}, ") > mentions

    def _open(self, class_name: str, *arguments: object) -> RemoteObject:
        access_key, secret_key = self.keys or (None, None)
        access = {
            "endpoints": self.cluster.endpoints,
            "access_key": access_key,
            "secret_key": secret_key,
        }
        client = self.driver.open(class_name, access, *arguments)
        self.callback(client.close)
        return client


def side_by_side(step: Callable[[S], T], subjects: Iterable[S]) -> list[T]:
    """Run `step` for each SDK's subject at once, so that their waits overlap."""
    with ThreadPoolExecutor() as threads:
        return list(threads.map(step, subjects))
