"""Linux, where servers run in production."""

import fcntl
import socket
from contextlib import suppress
from typing import Final

from txrocket.runtime.platforms.posix import Posix
from txrocket.wire.addresses import LOOPBACK

_GET_INTERFACE_ADDRESS: Final = 0x8915  # SIOCGIFADDR
_LOCAL_ONLY_INTERFACES: Final = ("lo", "docker", "br-", "veth", "virbr")


class Linux(Posix):
    def return_free_memory(self) -> None:
        """glibc keeps freed blocks that lie below one in use. musl has no such call."""
        import ctypes  # late, as most processes never have a burst

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def try_lock(self, descriptor: int) -> bool:
        """The call that portalocker makes, without the time that its import adds to a start."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def local_ip(self) -> str:
        with socket.socket() as probe:
            for _, name in socket.if_nameindex():
                if not name.startswith(_LOCAL_ONLY_INTERFACES):
                    with suppress(OSError):  # it has no IPv4 address
                        answer = fcntl.ioctl(
                            probe, _GET_INTERFACE_ADDRESS, name.encode().ljust(40, b"\0")
                        )
                        return socket.inet_ntoa(answer[20:24])
        return LOOPBACK
