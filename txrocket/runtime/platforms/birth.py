"""Tells a file from every copy of it, which is how a store notices that it was restored."""

import ctypes
import os
import struct
from typing import Final

_AT_EMPTY_PATH: Final = 0x1000
_STATX_BTIME: Final = 0x800
_STATX_BYTES: Final = 256
_BIRTH_TIME: Final = struct.Struct("=80xqI")

_statx: Final = getattr(ctypes.CDLL(None), "statx", None)


def birth_of(descriptor: int) -> str:
    """When it was created or, where that is not kept, its inode. Neither changes with chown."""
    status = ctypes.create_string_buffer(_STATX_BYTES)
    if _statx and _statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, status) == 0:
        (known,) = struct.unpack_from("=I", status)
        if known & _STATX_BTIME:
            return "{}.{:09}".format(*_BIRTH_TIME.unpack_from(status))
    return str(os.fstat(descriptor).st_ino)
