"""Asks whether a port has a server, for systems whose bind does not always say so.

macOS and Windows grant loopback beside a server on every interface, which is how Docker listens.
"""

import errno
import socket
from typing import Final

from txrocket.wire.addresses import LOOPBACK, is_wildcard

# The kernel itself answers for a server. Windows would take two seconds to say that there is none.
_PATIENCE_S: Final = 0.02


def refuse_if_served(family: int, ip: str, port: int) -> None:
    loopback = LOOPBACK if family == socket.AF_INET else "::1"
    with socket.socket(family) as probe:
        probe.settimeout(_PATIENCE_S)
        if port and probe.connect_ex((loopback if is_wildcard(ip) else ip, port)) == 0:
            raise OSError(errno.EADDRINUSE, "the port is in use")
