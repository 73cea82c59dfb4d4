"""The keyword arguments that threaded clients pass on, for type checkers and editors."""

from collections.abc import Iterable
from os import PathLike
from typing import TypedDict

from txrocket._middleware import Middleware
from txrocket._values import Credentials, Tls
from txrocket.client.consuming.fates import BackoffPolicy
from txrocket.client.consuming.handover import QueueCallback
from txrocket.client.consuming.positions import Place
from txrocket.wire.allocation import Allocate
from txrocket.wire.compression import Codec


class Options(TypedDict, total=False):
    namespace: str | None
    credentials: Credentials | None
    tls: Tls | bool | None


class ProducerOptions(Options, total=False):
    topics: Iterable[str]
    timeout: float
    max_in_flight: int
    linger: float | None
    compression: Codec | None
    max_message_bytes: int
    avoid_slow_brokers: bool
    middleware: Iterable[Middleware]
    trace: bool


class _ConsumerOptions(Options, total=False):
    broadcast: bool
    start_from: Place
    allocate: Allocate
    offsets_file: str | PathLike[str] | None
    max_buffered: int
    max_buffered_bytes: int
    max_total_buffered_bytes: int
    on_assign: QueueCallback | None
    on_revoke: QueueCallback | None


class PushOptions(_ConsumerOptions, total=False):
    """All but `batch_size`, on which the handler's type depends."""

    middleware: Iterable[Middleware]
    orderly: bool
    pop: bool
    invisible_for: float
    concurrency: int
    max_retries: int | None
    backoff: BackoffPolicy | None
    handler_timeout: float
    trace: bool


class SimpleOptions(Options, total=False):
    start_from: Place
    max_retries: int | None


class PullOptions(_ConsumerOptions, total=False):
    auto_commit: bool
