"""Process-wide settings, for the entry points that own their process."""

import gc

from twisted.internet.interfaces import IReactorTime

from txrocket.hosting.collector import Collector, Heap
from txrocket.runtime import twisted_internals
from txrocket.runtime.platforms import SYSTEM


def tune_process() -> None:
    # As a JVM does. The usual soft limit would leave room for some 600 connections.
    SYSTEM.raise_open_file_limit()
    twisted_internals.skip_log_context_of_socket_events()
    gc.freeze()  # all that was imported lives for good, so collections can leave it alone
    gc.set_threshold(10_000, 2)  # the 2 keeps the middle generation quick to collect
    # glibc gives large blocks back to the kernel at once, and so takes page faults on every
    # socket read, until it has seen a larger block freed.
    bytes(16 * 1024 * 1024)


def tune_server_process(reactor: IReactorTime) -> None:
    tune_process()
    Collector(reactor, Heap()).checker.start()
