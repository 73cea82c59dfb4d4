"""Runs a program in a network namespace that has only loopback.

Apache's 5.x servers listen on every interface, whatever their conf says.
"""

import fcntl
import os
import socket
import struct
import sys

_UNSHARE = ("unshare", "--net", *["--map-root-user"] * bool(os.geteuid()))
_SET_INTERFACE_FLAGS = 0x8914
_UP = 1


def is_here() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def python_command(*arguments: str) -> list[str]:
    return [*_UNSHARE, sys.executable, "-m", __spec__.name, *arguments]


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
