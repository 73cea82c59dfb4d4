"""Process-wide settings, for the entry points that own their process."""

import gc
import resource
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from twisted.python import log


def tune_process() -> None:
    # As a JVM does. The usual soft limit would leave room for some 600 connections.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The reactor wraps each socket event in a context for legacy logs, at a tenth of the cost of
    # a send. It logs what the event raises without that.
    log.callWithLogger = _call_plainly
    gc.freeze()  # all that was imported lives for good, so collections can leave it alone
    gc.set_threshold(10_000)
    # glibc gives large blocks back to the kernel at once, and so takes page faults on every
    # socket read, until it has seen a larger block freed.
    bytes(16 * 1024 * 1024)


def _call_plainly(_logger: object, function: Callable[..., Any], *arguments: object) -> Any:
    return function(*arguments)
