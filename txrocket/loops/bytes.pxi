# Big-endian numbers, text and hashes. Callers see to the bounds.

from cpython.buffer cimport PyBUF_READ
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport INT32_MAX, INT32_MIN, int16_t, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

import zlib

ctypedef unsigned char byte

cdef extern from "crc32.h":
    bint crc_prepare()
    uint32_t crc_folded(const byte *data, size_t size)

cdef struct Text:  # borrowed from an object that must outlive it
    const byte *at
    Py_ssize_t size

cdef bint can_fold = crc_prepare()


cdef inline int16_t get16(const byte *at) noexcept:
    return <int16_t>(at[0] << 8 | at[1])


cdef inline uint32_t get32(const byte *at) noexcept:
    return <uint32_t>at[0] << 24 | <uint32_t>at[1] << 16 | <uint32_t>at[2] << 8 | at[3]


cdef inline int64_t get64(const byte *at) noexcept:
    return <int64_t>(<uint64_t>get32(at) << 32 | get32(at + 4))


cdef inline byte *put32(byte *at, uint32_t number) noexcept:
    at[0], at[1], at[2], at[3] = number >> 24, number >> 16, number >> 8, number
    return at + 4


cdef inline byte *put64(byte *at, uint64_t number) noexcept:
    return put32(put32(at, number >> 32), number)


cdef inline byte *put_text(byte *at, Text text) noexcept:
    memcpy(at, text.at, text.size)
    return at + text.size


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


cdef inline Text bytes_of(data) except *:
    return Text(<bytes?>data, len(<bytes>data))


cdef inline Text utf8_of(text) except *:
    cdef Py_ssize_t size
    cdef const char *at = PyUnicode_AsUTF8AndSize(text, &size)
    return Text(<const byte *>at, size)


cdef inline bint is_same(Text one, Text other) noexcept:
    return one.size == other.size and (not one.size or not memcmp(one.at, other.at, other.size))


cdef inline bint is_word(Text text, const char *word) noexcept:
    return is_same(text, Text(<const byte *>word, strlen(word)))


cdef bint is_utf8(Text text) except -1:
    cdef byte bits = 0
    cdef Py_ssize_t at
    for at in range(text.size):
        bits |= text.at[at]
    if bits < 0x80:
        return True
    decoded = text_of(text.at, text.size)
    return is_same(text, utf8_of(decoded))


cdef byte *grow(bytearray data, Py_ssize_t extra) except NULL:
    cdef Py_ssize_t size = len(data)
    PyByteArray_Resize(data, size + extra)
    return <byte *>PyByteArray_AS_STRING(data) + size


cdef int64_t masked_crc(const byte *data, Py_ssize_t size) except -1:
    if can_fold:
        return crc_folded(data, size) & 0x7FFFFFFF
    return zlib.crc32(PyMemoryView_FromMemory(<char *>data, size, PyBUF_READ)) & 0x7FFFFFFF


cdef uint32_t hash_utf8(uint32_t total, Text text) noexcept:
    """Java's, which goes by UTF-16 units."""
    cdef uint32_t character
    cdef Py_ssize_t at = 0
    while at < text.size:
        character = text.at[at]
        at += 1
        if character >= 0x80:
            character &= 0x1F if character < 0xE0 else 0x0F if character < 0xF0 else 0x07
            while at < text.size and text.at[at] & 0xC0 == 0x80:
                character = character << 6 | text.at[at] & 0x3F
                at += 1
            if character >= 0x10000:
                total = total * 31 + (0xD800 | (character - 0x10000) >> 10)
                character = 0xDC00 | character & 0x3FF
        total = total * 31 + character
    return total
