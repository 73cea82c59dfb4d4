"""Small reads and writes in thousands of files, which are named from one open folder.

A thread has to win the GIL back from the reactor after each system call, which takes far longer
than the call. So `many_files_compiled.pyx`, the twin of this module, does a whole list without it.
"""

import os
from collections.abc import Sequence

# The file's name, a position in it, and the bytes to write or how many to read.
PartToWrite = tuple[str, int, bytes | bytearray]
PartToRead = tuple[str, int, int]


def write_parts(folder: int, parts: Sequence[PartToWrite], file_bytes: int) -> bool:
    """Files and folders are made as needed. False if any lies on another file system."""
    device, is_all_here = os.fstat(folder).st_dev, True
    for name, position, data in parts:
        file = _create(folder, name)
        try:
            status = os.fstat(file)
            is_all_here &= status.st_dev == device
            if status.st_size != file_bytes:
                os.ftruncate(file, file_bytes)
            written = 0
            while written < len(data):
                written += os.pwrite(file, data[written:], position + written)
        finally:
            os.close(file)
    return is_all_here


def _create(folder: int, name: str) -> int:
    try:
        return os.open(name, os.O_RDWR | os.O_CREAT, 0o666, dir_fd=folder)
    except FileNotFoundError:
        _make_folder(folder, name.rpartition("/")[0])
        return os.open(name, os.O_RDWR | os.O_CREAT, 0o666, dir_fd=folder)


def _make_folder(folder: int, name: str) -> None:
    try:
        os.mkdir(name, dir_fd=folder)
    except FileNotFoundError:
        if "/" not in name:
            raise
        _make_folder(folder, name.rpartition("/")[0])
        os.mkdir(name, dir_fd=folder)


def read_parts(folder: int, parts: Sequence[PartToRead]) -> list[tuple[int, bytes]]:
    """The size of each file and the bytes there. A missing file counts as empty."""
    return [_read_part(folder, *part) for part in parts]


def _read_part(folder: int, name: str, position: int, size: int) -> tuple[int, bytes]:
    try:
        file = os.open(name, os.O_RDONLY, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return 0, b""
    try:
        return os.fstat(file).st_size, os.pread(file, size, position)
    finally:
        os.close(file)
