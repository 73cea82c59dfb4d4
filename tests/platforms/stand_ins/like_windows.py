"""Windows, as far as txrocket could tell it from Linux, with the few calls it makes of pywin32."""

import ctypes
import errno
import mmap
import os
import re
import resource
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

from disguise import Altered

O_BINARY = 1 << 30
CTRL_C_EVENT, CTRL_BREAK_EVENT = 0, 1


def _open(path, flags, mode=0o777):
    if os.path.isdir(path):
        raise PermissionError(errno.EACCES, "a folder cannot be opened", path)
    assert flags & O_BINARY or path == os.devnull, "line ends would be translated"
    return os.open(path, flags & ~O_BINARY, mode)


def _open_paths():
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            yield os.readlink(f"/proc/self/fd/{descriptor}")


def _refusing_open_files(call):
    def checked(*paths, **keywords):
        places = tuple(f"{os.path.abspath(os.fsdecode(path))}/" for path in paths)
        if any(f"{path}/".startswith(places) for path in _open_paths()):
            raise PermissionError(errno.EACCES, "a file there is open", paths[0])
        return call(*paths, **keywords)

    return checked


def _mkdir(path, *rest, _real=os.mkdir, **keywords):
    if re.fullmatch(r"(?i).*\|.*|CON|PRN|AUX|NUL|COM\d|LPT\d", os.path.basename(path)):
        raise OSError(errno.EINVAL, "the name is not allowed", path)
    return _real(path, *rest, **keywords)


class _Socket(socket.socket):
    def setsockopt(self, level, option, value):
        assert (level, option) != (socket.SOL_SOCKET, socket.SO_REUSEADDR), "it would share a port"
        super().setsockopt(level, option, value)

    def bind(self, address):
        """Connections that have ended never keep a port."""
        super().setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        super().bind(address)


def _set_console_handler(handler, _add):
    events = {signal.SIGINT: CTRL_C_EVENT, signal.SIGTERM: CTRL_BREAK_EVENT}
    signal.pthread_sigmask(signal.SIG_BLOCK, events)

    def listen():
        while True:
            handler(events[signal.sigwait(events)])

    threading.Thread(target=listen, daemon=True).start()


def _no_c_library(*_, **__):
    raise TypeError("a library needs a name")


# These are changed for all, as pathlib, shutil and tempfile call them for txrocket.
os.mkdir = _mkdir
for _name in ("rename", "replace", "unlink", "remove"):
    setattr(os, _name, _refusing_open_files(getattr(os, _name)))

if "txrocket" in sys.orig_argv:
    sys.stdout.reconfigure(encoding="cp1252")

MODULES = {
    **dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]),
    "txrocket.runtime.many_files_compiled": None,
    "sys": Altered(sys, platform="win32"),
    "os": Altered(
        os,
        "pread pwrite preadv fdatasync fchmod fchown chown lockf fork register_at_fork sysconf "
        "uname getuid geteuid statvfs kill RWF_NOWAIT O_DIRECTORY O_NOFOLLOW SEEK_DATA SEEK_HOLE",
        name="nt",
        open=_open,
        O_BINARY=O_BINARY,
    ),
    "signal": Altered(
        signal,
        "SIGPIPE SIGHUP SIGKILL SIGUSR1 SIG_BLOCK pthread_sigmask pthread_kill sigwait",
        CTRL_C_EVENT=CTRL_C_EVENT,
        CTRL_BREAK_EVENT=CTRL_BREAK_EVENT,
    ),
    "mmap": Altered(mmap, "MAP_PRIVATE MAP_SHARED PROT_READ"),
    "select": Altered(select, "poll epoll"),
    "socket": Altered(socket, "AF_UNIX SO_REUSEPORT TCP_CORK TCP_QUICKACK", socket=_Socket),
    "ctypes": Altered(ctypes, CDLL=_no_c_library),
    "msvcrt": SimpleNamespace(get_osfhandle=int),
    "pywintypes": SimpleNamespace(error=OSError),
    "winioctlcon": SimpleNamespace(FSCTL_SET_SPARSE=0x900C4),
    "win32file": SimpleNamespace(DeviceIoControl=lambda *_: b""),  # all files are sparse here
    "win32api": SimpleNamespace(
        SetConsoleCtrlHandler=_set_console_handler,
        GlobalMemoryStatusEx=lambda: {"TotalPhys": os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE},
    ),
    "win32process": SimpleNamespace(
        GetCurrentProcess=lambda: resource.RUSAGE_SELF,
        GetProcessMemoryInfo=lambda who: {"PeakWorkingSetSize": resource.getrusage(who).ru_maxrss},
    ),
}
