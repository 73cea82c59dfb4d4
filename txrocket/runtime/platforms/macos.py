"""macOS."""

import errno
import fcntl
import os
import select
import socket
import sys
from typing import Any, Final

from txrocket.runtime.platforms.posix import Posix
from txrocket.wire.addresses import LOOPBACK, is_wildcard

assert sys.platform == "darwin"  # for mypy

# OPEN_MAX. The hard limit reads "unlimited", but more than this can be refused.
_MOST_FILES: Final = 10_240
_NO_FULL_SYNC: Final = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)
_PROBE_S: Final = 0.2


class MacOs(Posix):
    def raise_open_file_limit(self, wanted: int | None = None) -> None:
        super().raise_open_file_limit(min(wanted or _MOST_FILES, _MOST_FILES))

    def sync(self, descriptor: int) -> None:
        """Its fsync stops at the drive's cache, but is all that some network volumes have."""
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _NO_FULL_SYNC:
                raise
            os.fsync(descriptor)

    def bind(self, listener: socket.socket, ip: str, port: int) -> None:
        # Here SO_REUSEADDR also allows loopback beside a server on every interface, as Docker is.
        if port and _is_served(listener.family, ip, port):
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
        super().bind(listener, ip, port)

    def new_reactor(self) -> Any:
        if hasattr(select, "poll"):  # which some builds of Python leave out
            return super().new_reactor()
        from twisted.internet.kqreactor import KQueueReactor

        return KQueueReactor()

    def global_reactor(self) -> Any:
        """Twisted's choice here is select, which ends at descriptor 1024."""
        from twisted.internet.main import installReactor

        if "twisted.internet.reactor" not in sys.modules:
            installReactor(self.new_reactor())
        return super().global_reactor()


def _is_served(family: int, ip: str, port: int) -> bool:
    loopback = LOOPBACK if family == socket.AF_INET else "::1"
    with socket.socket(family) as probe:
        probe.settimeout(_PROBE_S)
        return probe.connect_ex((loopback if is_wildcard(ip) else ip, port)) == 0
