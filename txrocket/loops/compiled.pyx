# cython: language_level=3, cdivision=True, auto_pickle=False
"""The twin of `plain`, which says what each function does."""

include "bytes.pxi"
include "fields.pxi"
include "properties.pxi"

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

import msgspec

from txrocket.loops import plain
from txrocket.wire.frames import (
    LANGUAGES,
    Command,
    bad_prefix,
    read_binary_header,
    read_json_header,
    read_loose_json_header,
)
from txrocket.wire.property_tests import PropertyTest
from txrocket.wire.records import bad_record

NAME = "compiled"

cdef enum:
    MAX_FRAME_BYTES = 16 * 1024 * 1024
    MAX_HEADER_BYTES = 4 * 1024 * 1024
    MAX_BATCH_ENTRIES = 65536
    RESPONSE = 1
    ONEWAY = 2
    SEND = 10
    SEND_V2 = 310
    SEND_BATCH = 320
    TICKET_BYTES = 10
    INT32_DIGITS = 10
    BORN_HOST_V6 = 0x10
    STORE_HOST_V6 = 0x20
    ENTRY_BYTES = 20
    HEAD_BYTES = 72  # all that precedes a body, but for the two hosts
    BATCH_HEAD_BYTES = 20

cdef uint32_t MAGIC = 0xDAA320A7

include "headers.pxi"
include "frames.pxi"
include "packed.pxi"
include "sends.pxi"
include "writes.pxi"
include "receipts.pxi"
include "pulls.pxi"
