# Big-endian numbers, hashes and properties. Callers see to the bounds.

from cpython.buffer cimport PyBUF_READ
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy

import zlib

from txrocket.wire.properties import CLUSTER, KEYS, TAGS, UNIQ_KEY, WAIT
from txrocket.wire.records import encode_properties

ctypedef unsigned char byte

cdef extern from "crc32.h":
    bint crc_prepare()
    uint32_t crc_folded(const byte *data, size_t size)

cdef enum:
    MAX_PROPERTIES_BYTES = 32767

cdef bint can_fold = crc_prepare()


cdef inline uint32_t get32(const byte *at) noexcept:
    return <uint32_t>at[0] << 24 | <uint32_t>at[1] << 16 | <uint32_t>at[2] << 8 | at[3]


cdef inline int64_t get64(const byte *at) noexcept:
    return <int64_t>(<uint64_t>get32(at) << 32 | get32(at + 4))


cdef inline byte *put32(byte *at, uint32_t number) noexcept:
    at[0], at[1], at[2], at[3] = number >> 24, number >> 16, number >> 8, number
    return at + 4


cdef inline byte *put64(byte *at, uint64_t number) noexcept:
    return put32(put32(at, number >> 32), number)


cdef inline byte *put_bytes(byte *at, bytes data) noexcept:
    memcpy(at, <const char *>data, len(data))
    return at + len(data)


cdef byte *put_decimal(byte *at, int64_t number) noexcept:
    cdef byte[20] digits
    cdef int count = 0
    cdef uint64_t rest = -<uint64_t>number if number < 0 else <uint64_t>number
    if number < 0:
        at[0] = ord("-")
        at += 1
    while rest or not count:
        count += 1
        digits[20 - count] = ord("0") + rest % 10
        rest //= 10
    memcpy(at, digits + 20 - count, count)
    return at + count


cdef inline byte *put_hexadecimal(byte *at, uint64_t number) noexcept:
    cdef const char *digits = b"0123456789ABCDEF"
    cdef int place
    for place in range(16):
        at[place] = digits[number >> (60 - 4 * place) & 15]
    return at + 16


cdef inline bytes copy_of(const byte *at, Py_ssize_t size):
    """Of NULL, it is room to be filled."""
    return PyBytes_FromStringAndSize(<const char *>at, size)


cdef inline str text_of(const byte *at, Py_ssize_t size):
    return PyUnicode_DecodeUTF8(<const char *>at, size, "replace")


cdef int64_t masked_crc(const byte *data, Py_ssize_t size) except -1:
    if can_fold:
        return crc_folded(data, size) & 0x7FFFFFFF
    return zlib.crc32(PyMemoryView_FromMemory(<char *>data, size, PyBUF_READ)) & 0x7FFFFFFF


cdef inline uint32_t hash_character(uint32_t total, uint32_t character) noexcept:
    if character < 0x10000:
        return total * 31 + character
    character -= 0x10000  # Java has it as two UTF-16 units
    return (total * 31 + (0xD800 | character >> 10)) * 31 + (0xDC00 | character & 0x3FF)


cdef uint32_t hash_text(uint32_t total, str text) except? 0:
    cdef Py_UCS4 character
    for character in text:
        total = hash_character(total, character)
    return total


cdef str name_of(const byte *at, Py_ssize_t size):
    """The usual names are shared, and so need neither memory nor hashing."""
    if size == 4:
        if not memcmp(at, b"TAGS", 4):
            return TAGS
        if not memcmp(at, b"KEYS", 4):
            return KEYS
        if not memcmp(at, b"WAIT", 4):
            return WAIT
    elif size == 8 and not memcmp(at, b"UNIQ_KEY", 8):
        return UNIQ_KEY
    elif size == 7 and not memcmp(at, b"CLUSTER", 7):
        return CLUSTER
    return text_of(at, size)


cdef dict read_properties(const byte *at, Py_ssize_t size, dict properties):
    cdef const byte *end = at + size
    cdef const byte *stop
    cdef const byte *middle
    while at < end:
        stop = <const byte *>memchr(at, 2, end - at)
        if stop == NULL:
            stop = end
        middle = <const byte *>memchr(at, 1, stop - at)
        if middle != NULL and at < middle < stop - 1:
            properties[name_of(at, middle - at)] = text_of(middle + 1, stop - middle - 1)
        at = stop + 1
    return properties


cdef bytes write_properties(dict properties):
    """Those that are too long or hold a NUL are left to Python, which knows what to do."""
    cdef byte[MAX_PROPERTIES_BYTES + 1] room
    cdef Py_ssize_t used = 0, name_size, value_size
    cdef const char *name
    cdef const char *value
    for name_text, value_text in properties.items():
        name = PyUnicode_AsUTF8AndSize(name_text, &name_size)
        value = PyUnicode_AsUTF8AndSize(value_text, &value_size)
        if used + name_size + 1 + value_size > MAX_PROPERTIES_BYTES:
            return encode_properties(properties)
        memcpy(room + used, name, name_size)
        room[used + name_size] = 1
        used += name_size + 1
        memcpy(room + used, value, value_size)
        room[used + value_size] = 2
        used += value_size + 1
    if memchr(room, 0, used):
        return encode_properties(properties)
    return copy_of(room, max(used - 1, 0))
