# cython: language_level=3, cdivision=True, auto_pickle=False
"""The twin of `plain.py`, which says what each function does."""

include "bytes.pxi"
include "fields.pxi"
include "properties.pxi"

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

import msgspec

from txrocket.loops import plain
from txrocket.wire.frames import (
    bad_prefix,
    read_binary_header,
    read_json_header,
    read_loose_json_header,
)
from txrocket.wire.records import bad_record

NAME = "compiled"

cdef enum:
    MAX_FRAME_BYTES = 16 * 1024 * 1024
    MAX_HEADER_BYTES = 4 * 1024 * 1024
    MAX_BATCH_ENTRIES = 65536
    ONEWAY = 2
    BORN_HOST_V6 = 0x10
    STORE_HOST_V6 = 0x20
    ENTRY_BYTES = 20
    HEAD_BYTES = 72  # all that precedes a body, but for the two hosts
    BATCH_HEAD_BYTES = 20

cdef uint32_t MAGIC = 0xDAA320A7


def cut_frames(bytes data not None, list commands not None):
    cdef const byte *at = data
    cdef Py_ssize_t start = 0, available = len(data), header_length, length
    cdef uint32_t mark
    while available - start >= 8:
        length, mark = get32(at + start), get32(at + start + 4)
        header_length = mark & 0xFFFFFF
        if header_length > MAX_HEADER_BYTES or mark >> 24 > 1:
            raise bad_prefix(length, mark)
        if not header_length + 4 <= length <= MAX_FRAME_BYTES - 4:
            raise bad_prefix(length, mark)
        if start + 4 + length > available:
            break
        header = copy_of(at + start + 8, header_length)
        if mark >> 24:
            command = read_binary_header(header)
        else:
            try:
                command = read_json_header(header)
            except (msgspec.MsgspecError, ValueError, RecursionError):
                command = read_loose_json_header(header)
            command.binary = False
        command.body = copy_of(at + start + 8 + header_length, length - 4 - header_length)
        commands.append(command)
        start += 4 + length
    return start


include "packed.pxi"
include "sends.pxi"
include "pulls.pxi"
