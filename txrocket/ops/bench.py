"""A quick measurement of a cluster, on a topic and a group that are deleted afterwards."""

import os
import statistics
import uuid
from collections.abc import Callable
from typing import Any, Final

import msgspec
from twisted.internet.defer import Deferred

from txrocket._errors import Unanswered
from txrocket._values import Message
from txrocket.client import Producer, PushConsumer
from txrocket.client._deferreds import all_of
from txrocket.ops.operator import Operator
from txrocket.runtime.timing import within
from txrocket.wire.names import RETRY_PREFIX

_QUEUES: Final = 4
_LONGEST_CONSUMING_S: Final = 120


class Figures(msgspec.Struct):
    messages: int
    sent_per_s: float
    send_p50_ms: float
    send_p99_ms: float
    consumed_per_s: float


class Bench:
    def __init__(self, operator: Operator, namesrv: str, options: dict[str, Any]) -> None:
        self._operator = operator
        self._namesrv = namesrv
        self._options = options
        self._name = f"txrocket-bench-{uuid.uuid4().hex[:8]}"

    async def run(
        self, count: int, size: int, in_flight: int, on_progress: Callable[[int], None]
    ) -> Figures:
        """`on_progress` is told of each message twice. `clean_up` must follow, however it ends."""
        operator = self._operator
        await operator.create_topic(self._name, _QUEUES)
        await operator.create_group(self._name)
        await operator.wait_for_route(self._name, set(await operator.addresses()))
        began_s = operator.now_s
        latencies_ms = await self._send(count, size, in_flight, on_progress)
        sent_s = operator.now_s
        await self._consume(count, on_progress)
        percentiles = statistics.quantiles(latencies_ms * 2, n=100, method="inclusive")
        rates = count / (sent_s - began_s), count / (operator.now_s - sent_s)
        return Figures(count, rates[0], percentiles[49], percentiles[98], rates[1])

    async def _send(
        self, count: int, size: int, in_flight: int, on_progress: Callable[[int], None]
    ) -> list[float]:
        message, turns = Message(self._name, os.urandom(size)), iter(range(count))
        latencies_ms: list[float] = []

        async def keep_sending() -> None:
            for _ in turns:
                began_s = self._operator.now_s
                await producer.send(message)
                latencies_ms.append((self._operator.now_s - began_s) * 1000)
                on_progress(1)

        async with Producer(self._namesrv, compression=None, **self._options) as producer:
            await all_of(keep_sending() for _ in range(in_flight))
        return latencies_ms

    async def _consume(self, count: int, on_progress: Callable[[int], None]) -> None:
        remaining, finished = count, Deferred[bool]()

        def handle(messages: list[Any]) -> None:
            nonlocal remaining
            on_progress(len(messages))
            remaining -= len(messages)
            if remaining <= 0 and not finished.called:
                finished.callback(True)

        options = {"start_from": "first", "batch_size": 32, **self._options}
        async with PushConsumer(self._namesrv, self._name, {self._name: "*"}, handle, **options):
            if not await within(self._options["reactor"], _LONGEST_CONSUMING_S, finished):
                raise Unanswered(
                    f"{remaining} messages had not come after {_LONGEST_CONSUMING_S} s"
                )

    async def clean_up(self) -> None:
        await self._operator.delete_group(self._name)
        for topic in (self._name, RETRY_PREFIX + self._name):
            await self._operator.delete_topic(topic)
