"""Linux's one call that syncs a whole file system, and where it is as good as syncing each file."""

import ctypes
import os
import re
from typing import Final

# Older kernels report success even if a write to the drive failed.
_FIRST_KERNEL: Final = (5, 8)
# From statfs(2). Network, FUSE and overlay file systems may ignore the call or hide its errors.
_TRUSTED_KINDS: Final = {0xEF53: "ext4", 0x58465342: "xfs", 0x9123683E: "btrfs", 0x1021994: "tmpfs"}
_STATFS_WORDS: Final = 64  # more than any platform's struct, which begins with the kind

_libc: Final = ctypes.CDLL(None, use_errno=True)


def is_trusted(descriptor: int) -> bool:
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if kernel < _FIRST_KERNEL:
        return False
    status = (ctypes.c_ulong * _STATFS_WORDS)()
    return _libc.fstatfs(descriptor, status) == 0 and status[0] in _TRUSTED_KINDS


def sync_file_system(descriptor: int) -> None:
    """OSError if any file there has failed to reach the drive since `descriptor` was opened.

    That file's own next sync still reports the failure too.
    """
    if _libc.syncfs(descriptor) != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    # Without a journal, ext4 writes its last blocks after it has flushed the drive's cache.
    os.fsync(descriptor)
