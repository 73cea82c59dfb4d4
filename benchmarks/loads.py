"""The loads, and how each is put on a broker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from benchmarks import pipelined
from benchmarks.workload import BODY_BYTES, QUEUES, Outcome
from interop.harness.clients import unique_name
from interop.harness.driver import Driver
from interop.harness.servers import Broker
from interop.harness.waiting import wait_until

# Keeps the load up for so many seconds.
Run = Callable[[float], Outcome]

_PULL_BACKLOG_FILL_S = 2


class Target:
    """A new topic on a broker, and the JVM that loads it."""

    def __init__(self, broker: Broker, driver: Driver) -> None:
        self.broker = broker
        self.driver = driver
        self.topic = unique_name("load")
        self.client_settings = {"namesrvAddr": broker.namesrvs[0].address}
        broker.create_topic(self.topic, QUEUES)

    def stored(self) -> int:
        return sum(self.broker.max_offset(self.topic, queue_id) for queue_id in range(QUEUES))

    def checked(self, send: Run, seconds: float) -> Outcome:
        """Send, then see that the queues have grown by at least what was acknowledged."""
        before = self.stored()
        outcome = send(seconds)
        wait_until(
            lambda: self.stored() - before >= outcome.messages,
            f"{outcome.messages} acknowledged messages to be in the queues",
            timeout_s=60,
        )
        return outcome


@dataclass(frozen=True, kw_only=True)
class Load(ABC):
    title: str
    flush: str = "ASYNC_FLUSH"

    @abstractmethod
    def prepare(self, target: Target) -> AbstractContextManager[Run]: ...


class PipelinedSends(Load):
    def prepare(self, target: Target) -> AbstractContextManager[Run]:
        send = partial(pipelined.send_pipelined, target.broker.address, target.topic)
        return nullcontext(partial(target.checked, send))


@dataclass(frozen=True, kw_only=True)
class JavaSends(Load):
    threads: int
    batch_size: int = 1

    @contextmanager
    def prepare(self, target: Target) -> Iterator[Run]:
        load = target.driver.open("SendLoad", target.topic, BODY_BYTES, target.client_settings)
        with closing(load):
            yield partial(
                target.checked,
                lambda seconds: Outcome(**load.run(self.threads, self.batch_size, seconds)),
            )


@dataclass(frozen=True, kw_only=True)
class JavaPulls(Load):
    threads: int
    batch_size: int

    @contextmanager
    def prepare(self, target: Target) -> Iterator[Run]:
        with LOADS["batch"].prepare(target) as fill:
            fill(_PULL_BACKLOG_FILL_S)
        with closing(target.driver.open("PullLoad", target.topic, target.client_settings)) as load:
            yield lambda seconds: Outcome(**load.run(self.threads, self.batch_size, seconds))


LOADS: dict[str, Load] = {
    "pipelined": PipelinedSends(
        title=f"Raw socket, {pipelined.MOST_IN_FLIGHT - pipelined.BURST}"
        f"-{pipelined.MOST_IN_FLIGHT} sends in flight"
    ),
    "sync": JavaSends(title="Java sends, 32 threads", threads=32),
    "single": JavaSends(title="Java sends, 1 thread", threads=1),
    "batch": JavaSends(title="Java batches of 32, 8 threads", threads=8, batch_size=32),
    "pull": JavaPulls(title="Java pulls of 32, 4 threads", threads=4, batch_size=32),
    "durable": JavaSends(
        title="Java sends, 32 threads, SYNC_FLUSH", threads=32, flush="SYNC_FLUSH"
    ),
}
