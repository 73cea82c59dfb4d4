"""macOS, as far as txrocket could tell it from Linux."""

import ctypes
import errno
import fcntl
import os
import resource
import select
import socket
import sys

from disguise import Altered

F_FULLFSYNC = 51
OPEN_MAX = 10_240
_FILES = resource.RLIMIT_NOFILE
_HARD_LIMIT = resource.getrlimit(_FILES)[1]


def full_sync(descriptor):
    """Tests replace this."""
    os.fdatasync(descriptor)


def _fcntl(descriptor, command, *rest):
    if command == F_FULLFSYNC:
        return full_sync(descriptor)
    return fcntl.fcntl(descriptor, command, *rest)


def _getrlimit(kind):
    return resource.getrlimit(kind)[0], resource.RLIM_INFINITY


def _setrlimit(kind, limits):
    if not 0 <= limits[0] <= OPEN_MAX:
        raise ValueError("current limit exceeds maximum limit")
    resource.setrlimit(kind, (min(limits[0], _HARD_LIMIT), _HARD_LIMIT))


def _ioctl(*_):
    raise OSError(errno.EOPNOTSUPP, "its requests have other numbers")


class _Socket(socket.socket):
    def setsockopt(self, level, option, value):
        """BSD's SO_REUSEADDR allows a bind beside a server on every interface, as this does."""
        super().setsockopt(level, option, value)
        if (level, option) == (socket.SOL_SOCKET, socket.SO_REUSEADDR):
            self._is_lenient = value

    def bind(self, address):
        if address[1] and getattr(self, "_is_lenient", False):
            super().setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        super().bind(address)


resource.setrlimit(_FILES, (256, _HARD_LIMIT))

MODULES = {
    "sys": Altered(sys, platform="darwin"),
    "os": Altered(os, "fdatasync RWF_NOWAIT posix_fadvise posix_fallocate sched_getaffinity"),
    "fcntl": Altered(fcntl, "F_OFD_SETLK", F_FULLFSYNC=F_FULLFSYNC, fcntl=_fcntl, ioctl=_ioctl),
    "resource": Altered(resource, "prlimit", getrlimit=_getrlimit, setrlimit=_setrlimit),
    "select": Altered(select, "epoll"),
    "socket": Altered(socket, "TCP_CORK TCP_QUICKACK TCP_KEEPIDLE", socket=_Socket),
    "ctypes": Altered(ctypes, CDLL=lambda *_, **__: object()),
}
