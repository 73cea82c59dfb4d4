"""The loads, and how each is put on a broker."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from benchmarks import pipelined
from benchmarks.setups import PLAIN, Setup
from benchmarks.workload import BODY_BYTES, QUEUES, Outcome
from interop.harness.clients import unique_name
from interop.harness.driver import Driver
from interop.harness.servers import Broker
from interop.harness.waiting import wait_until
from tests.support.broker import pull_request
from tests.support.live import LiveClient
from txrocket import blocking
from txrocket.loops import loops
from txrocket.wire.records import is_intact

# Keeps the load up for so many seconds.
Run = Callable[[float], Outcome]

_PULL_BACKLOG_FILL_S = 2
_STRETCHES_READ_BACK = 10


class Target:
    """A new topic on a broker, and the JVM that loads it."""

    def __init__(self, broker: Broker, driver: Driver, setup: Setup) -> None:
        self.broker = broker
        self._credentials = setup.credentials
        self.driver = driver
        self.topic = unique_name("load")
        self.client_settings = {"namesrvAddr": broker.namesrvs[0].address, **setup.client_settings}
        with self._admin() as admin:
            admin.create_topic(self.topic, QUEUES)
        broker.wait_for_route(self.topic)

    def _admin(self) -> blocking.Admin:
        return blocking.Admin(self.broker.namesrvs[0].address, credentials=self._credentials)

    def stored(self) -> int:
        with self._admin() as admin:
            return sum(offsets.stop for offsets in admin.offsets(self.topic).values())

    def checked(self, send: Run, seconds: float) -> Outcome:
        """Send, then see that the queues have grown by at least what was acknowledged, and that
        stretches all over them can be read back.
        """
        before = self.stored()
        outcome = send(seconds)
        wait_until(
            lambda: self.stored() - before >= outcome.messages,
            f"{outcome.messages} acknowledged messages to be in the queues",
            timeout_s=60,
        )
        with LiveClient(self.broker.address, self._credentials) as client:
            for queue in range(QUEUES):
                self._read_back(client, queue)
        return outcome

    def _read_back(self, client: LiveClient, queue: int) -> None:
        with self._admin() as admin:
            end = list(admin.offsets(self.topic).values())[queue].stop
        for offset in (end - 1, *random.choices(range(end), k=_STRETCHES_READ_BACK)):
            body = client.ok(pull_request(self.topic, queue, offset)).body
            for at, record in enumerate(loops.decode_records(body), offset):
                data, body = body[: (size := int.from_bytes(body[:4], "big"))], body[size:]
                is_whole = is_intact(data, record.log_offset, at) and len(record.body) == BODY_BYTES
                if not (is_whole and record.properties["KEYS"].startswith("order-")):
                    raise RuntimeError(f"offset {at} of queue {queue} is not what was sent")


@dataclass(frozen=True, kw_only=True)
class Load(ABC):
    title: str
    setup: Setup = PLAIN
    also_pure: bool = False  # whether it is also measured without the extension
    is_paced: bool = False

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


@dataclass(frozen=True, kw_only=True)
class Latency(Load):
    per_s: int

    @contextmanager
    def prepare(self, target: Target) -> Iterator[Run]:
        load = target.driver.open("LatencyLoad", target.topic, BODY_BYTES, target.client_settings)
        with closing(load):
            yield lambda seconds: Outcome(**load.run(self.per_s, seconds))


LOADS: dict[str, Load] = {
    "pipelined": PipelinedSends(
        title=f"Raw socket, {pipelined.MOST_IN_FLIGHT - pipelined.BURST}"
        f"-{pipelined.MOST_IN_FLIGHT} sends in flight",
        also_pure=True,
    ),
    "sync": JavaSends(title="Java sends, 32 threads", threads=32, also_pure=True),
    "single": JavaSends(title="Java sends, 1 thread", threads=1),
    "batch": JavaSends(title="Java batches of 32, 8 threads", threads=8, batch_size=32),
    "pull": JavaPulls(title="Java pulls of 32, 4 threads", threads=4, batch_size=32),
    "latency": Latency(title="Send to push consumer, 5,000 a second", per_s=5000, is_paced=True),
    "durable": JavaSends(
        title="Java sends, 32 threads, SYNC_FLUSH", threads=32, setup=Setup(flush="SYNC_FLUSH")
    ),
    "pair": JavaSends(
        title="Java sends, 32 threads, SYNC_MASTER pair", threads=32, setup=Setup(has_slave=True)
    ),
    "acl": JavaSends(title="Java sends, 32 threads, ACL", threads=32, setup=Setup(has_acl=True)),
    "tls": JavaSends(title="Java sends, 32 threads, TLS", threads=32, setup=Setup(has_tls=True)),
}
