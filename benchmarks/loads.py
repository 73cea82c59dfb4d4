"""The loads, and how each is put on a broker."""

import os
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from benchmarks.pipelined import send_pipelined
from benchmarks.raw_pulls import pull_raw
from benchmarks.setups import APACHE, OURS, PLAIN, PURE, SET_OF_2, SET_OF_3, Contender, Setup
from benchmarks.workload import BODY_BYTES, QUEUES, Outcome
from interop.harness.clients import unique_name
from interop.harness.driver import Driver
from interop.harness.servers import Broker
from interop.harness.waiting import wait_until
from tests.support.broker import pull_request
from tests.support.live import LiveClient
from txrocket import blocking
from txrocket.loops import loops
from txrocket.wire.records import BatchEntry, encode_batch, is_intact
from txrocket.wire.requests import SendBatch

# Keeps the load up for so many seconds.
Run = Callable[[float], Outcome]

_BACKLOG = 256_000
_BATCH = 32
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

    def check_growth(self, stored_before: int, acknowledged: int) -> None:
        """See that the queues have grown by at least what was acknowledged, and that stretches all
        over them can be read back.
        """
        wait_until(
            lambda: self.stored() - stored_before >= acknowledged,
            f"{acknowledged} acknowledged messages to be in the queues",
            timeout_s=60,
        )
        with LiveClient(self.broker.address, self._credentials) as client:
            for queue in range(QUEUES):
                self._read_back(client, queue)

    def fill(self) -> None:
        """With batches. One message in a thousand has an `amount` of 999."""
        body, stored = os.urandom(BODY_BYTES), self.stored()
        with LiveClient(self.broker.address, self._credentials) as client:
            for first in range(0, _BACKLOG, _BATCH):
                entries = [
                    BatchEntry(0, body, _labels(number)) for number in range(first, first + _BATCH)
                ]
                send = SendBatch("load", self.topic, first // _BATCH % QUEUES, batch=True)
                client.ok(send, encode_batch(entries))
        self.check_growth(stored, _BACKLOG)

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


def _labels(number: int) -> dict[str, str]:
    labels = {"KEYS": f"order-{number}", "UNIQ_KEY": f"{number:032X}", "TAGS": "paid"}
    return labels | {"amount": str(number % 1000)}


@dataclass(frozen=True, kw_only=True)
class Load(ABC):
    title: str
    group: str  # loads of one group have one setup, and share their brokers
    setup: Setup = PLAIN
    contenders: tuple[Contender, ...] = APACHE, OURS
    is_checked: bool = False  # whether what it has sent is read back
    is_paced: bool = False

    @abstractmethod
    def prepare(self, target: Target) -> AbstractContextManager[Run]: ...


@dataclass(frozen=True, kw_only=True)
class PipelinedSends(Load):
    is_binary: bool = False
    is_checked: bool = True

    def prepare(self, target: Target) -> AbstractContextManager[Run]:
        address, topic = target.broker.address, target.topic
        return nullcontext(partial(send_pipelined, address, topic, is_binary=self.is_binary))


@dataclass(frozen=True, kw_only=True)
class JavaSends(Load):
    threads: int = 32
    batch_size: int = 1
    is_checked: bool = True

    @contextmanager
    def prepare(self, target: Target) -> Iterator[Run]:
        load = target.driver.open("SendLoad", target.topic, BODY_BYTES, target.client_settings)
        with closing(load):
            yield lambda seconds: Outcome(**load.run(self.threads, self.batch_size, seconds))


@dataclass(frozen=True, kw_only=True)
class JavaPulls(Load):
    threads: int

    @contextmanager
    def prepare(self, target: Target) -> Iterator[Run]:
        target.fill()
        with closing(target.driver.open("PullLoad", target.topic, target.client_settings)) as load:
            yield lambda seconds: Outcome(**load.run(self.threads, _BATCH, seconds))


@dataclass(frozen=True, kw_only=True)
class RawPulls(Load):
    sql: str | None = None

    def prepare(self, target: Target) -> AbstractContextManager[Run]:
        target.fill()
        filtering = {"tags": self.sql, "expression_type": "SQL92"} if self.sql else {}
        return nullcontext(partial(pull_raw, target.broker.address, target.topic, **filtering))


@dataclass(frozen=True, kw_only=True)
class Latency(Load):
    per_s: int

    @contextmanager
    def prepare(self, target: Target) -> Iterator[Run]:
        load = target.driver.open("LatencyLoad", target.topic, BODY_BYTES, target.client_settings)
        with closing(load):
            yield lambda seconds: Outcome(**load.run(self.per_s, seconds))


LOADS: dict[str, Load] = {
    "raw-pull": RawPulls(title="Pulls of 32, raw socket", group="raw"),
    "sql": RawPulls(title="Messages that SQL92 passes over", group="raw", sql="amount > 998"),
    "pipelined": PipelinedSends(
        title="Pipelined sends, JSON headers", group="raw", contenders=(APACHE, OURS, PURE)
    ),
    "binary": PipelinedSends(title="Pipelined sends, binary headers", group="raw", is_binary=True),
    "pull": JavaPulls(title="Java pulls of 32, 4 threads", group="java", threads=4),
    "sync": JavaSends(title="Java sends, 32 threads", group="java"),
    "single": JavaSends(title="Java sends, 1 thread", group="java", threads=1),
    "batch": JavaSends(
        title="Java batches of 32, 8 threads", group="java", threads=8, batch_size=_BATCH
    ),
    "latency": Latency(
        title="Send to push consumer at 5,000 a second", group="java", per_s=5000, is_paced=True
    ),
    "durable": JavaSends(
        title="Java sends, 32 threads, SYNC_FLUSH", group="disk", setup=Setup(flush="SYNC_FLUSH")
    ),
    "acl": JavaSends(title="Java sends, 32 threads, ACL", group="acl", setup=Setup(has_acl=True)),
    "tls": JavaSends(title="Java sends, 32 threads, TLS", group="tls", setup=Setup(has_tls=True)),
    "pair": JavaSends(
        title="Java sends, 32 threads, synchronous pair",
        group="pair",
        setup=Setup(has_slave=True),
        contenders=(APACHE, OURS, SET_OF_2, SET_OF_3),
    ),
}
