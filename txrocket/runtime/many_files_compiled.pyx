# cython: language_level=3, auto_pickle=False
"""The twin of `many_files.py`, which says what each function does."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.errno cimport EINTR, ENOENT, ENOTDIR, errno
from libc.string cimport strrchr
from posix.fcntl cimport O_CREAT, O_RDONLY, O_RDWR
from posix.stat cimport fstat, struct_stat
from posix.types cimport mode_t, off_t
from posix.unistd cimport close, ftruncate, pread, pwrite

import os

cdef extern from "<fcntl.h>" nogil:
    enum: O_CLOEXEC
    int openat(int folder, const char *name, int flags, ...)

cdef extern from "<sys/stat.h>" nogil:
    int mkdirat(int folder, const char *name, mode_t mode)


cdef struct Part:
    char *name
    off_t position
    char *data
    Py_ssize_t size
    struct_stat status


cdef class _Parts:
    """As C sees them, with the objects that own their bytes."""

    cdef Part *items
    cdef Py_ssize_t count
    cdef list owners

    def __cinit__(self, Py_ssize_t capacity):
        self.owners = []
        self.items = <Part *>PyMem_Malloc(capacity * sizeof(Part))
        if self.items == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.items)

    cdef add(self, str name, off_t position, bytes data):
        cdef Part *part = &self.items[self.count]
        cdef bytearray path = bytearray(name.encode())  # `_make_folder_of` writes in it
        self.owners += path, data
        part.name, part.position, part.data, part.size = path, position, data, len(data)
        self.count += 1


def write_parts(int folder, parts, off_t file_bytes):
    cdef tuple given = tuple(parts)
    cdef _Parts todo = _Parts(len(given))
    cdef Py_ssize_t at = 0
    cdef int error = 0
    for name, position, data in given:
        todo.add(name, position, bytes(data))
    with nogil:
        while at < todo.count and not error:
            error = _write_part(folder, &todo.items[at], file_bytes)
            at += 1
    if error:
        raise OSError(error, os.strerror(error), given[at - 1][0])
    device = os.fstat(folder).st_dev
    for at in range(todo.count):
        if todo.items[at].status.st_dev != device:
            return False
    return True


def read_parts(int folder, parts):
    cdef tuple given = tuple(parts)
    cdef _Parts todo = _Parts(len(given))
    cdef Py_ssize_t at = 0
    cdef int error = 0
    for name, position, size in given:
        todo.add(name, position, PyBytes_FromStringAndSize(NULL, size))
    with nogil:
        while at < todo.count and not error:
            error = _read_part(folder, &todo.items[at])
            at += 1
    if error:
        raise OSError(error, os.strerror(error), given[at - 1][0])
    return [
        (todo.items[at].status.st_size, todo.items[at].data[: todo.items[at].size])
        for at in range(todo.count)
    ]


# These return an error number, or 0.

cdef int _write_part(int folder, Part *part, off_t file_bytes) noexcept nogil:
    cdef int error, file = openat(folder, part.name, O_RDWR | O_CREAT | O_CLOEXEC, 0o666)
    if file < 0 and errno == ENOENT:
        error = _make_folder_of(folder, part.name)
        if error:
            return error
        file = openat(folder, part.name, O_RDWR | O_CREAT | O_CLOEXEC, 0o666)
    if file < 0:
        return errno
    error = _fill(file, part, file_bytes)
    close(file)
    return error


cdef int _fill(int file, Part *part, off_t file_bytes) noexcept nogil:
    cdef Py_ssize_t count, written = 0
    if fstat(file, &part.status) < 0:
        return errno
    if part.status.st_size != file_bytes and ftruncate(file, file_bytes) < 0:
        return errno
    while written < part.size:
        count = pwrite(file, part.data + written, part.size - written, part.position + written)
        if count >= 0:
            written += count
        elif errno != EINTR:
            return errno
    return 0


cdef int _make_folder_of(int folder, char *name) noexcept nogil:
    cdef char *slash = strrchr(name, c"/")
    cdef int error
    if slash == NULL:
        return ENOENT
    slash[0] = 0
    error = errno if mkdirat(folder, name, 0o777) < 0 else 0
    if error == ENOENT:
        error = _make_folder_of(folder, name)
        if not error and mkdirat(folder, name, 0o777) < 0:
            error = errno
    slash[0] = c"/"
    return error


cdef int _read_part(int folder, Part *part) noexcept nogil:
    cdef int error = 0, file = openat(folder, part.name, O_RDONLY | O_CLOEXEC)
    if file < 0:
        part.status.st_size = part.size = 0
        return 0 if errno == ENOENT or errno == ENOTDIR else errno
    part.size = pread(file, part.data, part.size, part.position)
    if part.size < 0 or fstat(file, &part.status) < 0:
        error = errno
    close(file)
    return error
