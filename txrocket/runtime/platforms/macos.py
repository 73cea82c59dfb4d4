"""macOS."""

import errno
import fcntl
import os
import select
import socket
import sys
from typing import Any, Final

from txrocket.runtime.platforms.port_probe import refuse_if_served
from txrocket.runtime.platforms.posix import Posix

assert sys.platform == "darwin"  # for mypy

# OPEN_MAX. The hard limit reads "unlimited", but more than this can be refused.
_MOST_FILES: Final = 10_240
_NO_FULL_SYNC: Final = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)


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
        refuse_if_served(listener.family, ip, port)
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
