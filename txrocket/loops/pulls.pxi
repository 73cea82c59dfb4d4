# From queue entries to checked records, and from those to values.


def pick_entries(
    entries,
    int64_t offset,
    codes,
    Py_ssize_t max_count,
    int64_t max_bytes,
    int64_t log_end,
    list damaged not None,
):
    cdef bytes data = bytes(entries), places = copy_of(NULL, len(data) + 1)
    cdef const byte *at = data
    cdef byte *place = <byte *><const char *>places
    cdef Py_ssize_t count = 0
    cdef int64_t log_offset
    cdef int32_t size
    for _ in range(len(data) // ENTRY_BYTES):
        log_offset, size = get64(at), <int32_t>get32(at + 8)
        if not (0 < size <= MAX_FRAME_BYTES and 0 <= log_offset < log_end):
            damaged.append((log_offset, size))
        elif codes is None or get64(at + 12) in codes:
            max_bytes -= size
            if count and (max_bytes < 0 or count == max_count):
                break
            place = put64(put32(put64(place, log_offset), size), offset)
            count += 1
        offset += 1
        at += ENTRY_BYTES
    return copy_of(places, count * ENTRY_BYTES), offset


def join_places(bytes places not None, int64_t file_bytes, int64_t max_gap):
    cdef list spans = []
    cdef const byte *at = places
    cdef int64_t start = -1, end = -1, file_end = -1, log_offset
    if file_bytes <= 0:
        raise ValueError("a file has at least one byte")
    for _ in range(len(places) // ENTRY_BYTES):
        log_offset = get64(at)
        if not (0 <= log_offset - end <= max_gap and log_offset < file_end):
            if start >= 0:
                spans.append((start, end - start))
            start, file_end = log_offset, log_offset - log_offset % file_bytes + file_bytes
        end = log_offset + get32(at + 8)
        at += ENTRY_BYTES
    if start >= 0:
        spans.append((start, end - start))
    return spans


cdef struct Parts:
    Py_ssize_t born_host_bytes, store_host_bytes, body_at, topic_at, properties_at


cdef bint find_parts(const byte *at, Py_ssize_t size, Parts *parts) noexcept:
    """Whether the magic number and all the sizes are those of one whole record."""
    if size < 40 or get32(at + 4) != MAGIC or <int32_t>get32(at) != size:
        return False
    parts.born_host_bytes = 20 if at[39] & BORN_HOST_V6 else 8
    parts.store_host_bytes = 20 if at[39] & STORE_HOST_V6 else 8
    parts.body_at = HEAD_BYTES + parts.born_host_bytes + parts.store_host_bytes
    if parts.body_at > size or get32(at + parts.body_at - 4) >= size - parts.body_at:
        return False
    parts.topic_at = parts.body_at + get32(at + parts.body_at - 4) + 1
    parts.properties_at = parts.topic_at + at[parts.topic_at - 1] + 2
    if parts.properties_at > size:
        return False
    at += parts.properties_at
    return size - parts.properties_at == at[-2] << 8 | at[-1]


cdef bint check(const byte *at, Py_ssize_t size, int64_t log_offset) except -1:
    cdef Parts parts
    return (
        find_parts(at, size, &parts)
        and get64(at + 28) == log_offset
        and get32(at + 8) == masked_crc(at + parts.body_at, parts.topic_at - 1 - parts.body_at)
    )


cdef object decode(const byte *at, Py_ssize_t size):
    cdef Parts parts
    if not find_parts(at, size, &parts):
        raise bad_record()
    cdef const byte *stored = at + 48 + parts.born_host_bytes
    cdef const byte *rest = stored + 8 + parts.store_host_bytes
    return Record(
        text_of(at + parts.topic_at, parts.properties_at - 2 - parts.topic_at),
        <int32_t>get32(at + 12),
        copy_of(at + parts.body_at, parts.topic_at - 1 - parts.body_at),
        read_properties(Text(at + parts.properties_at, size - parts.properties_at)),
        <int32_t>get32(at + 16),
        <int32_t>get32(at + 36),
        get64(at + 40),
        copy_of(at + 48, parts.born_host_bytes),
        copy_of(stored + 8, parts.store_host_bytes),
        <int32_t>get32(rest),
        get64(rest + 4),
        get64(at + 20),
        get64(at + 28),
        get64(stored),
    )


def gather_records(bytes places not None, list spans not None, read, list damaged not None):
    cdef const byte *place = places
    cdef const byte *record
    cdef Py_ssize_t number, span = -1, total = 0, used = 0, count = 0
    cdef int64_t start = 0, length = 0, log_offset, size, held
    cdef Py_buffer data
    for number in range(len(places) // ENTRY_BYTES):
        total += get32(place + number * ENTRY_BYTES + 8)
    cdef bytes records = copy_of(NULL, total)
    for _ in range(len(places) // ENTRY_BYTES):
        log_offset, size = get64(place), get32(place + 8)
        while span < 0 or not 0 <= start <= log_offset <= start + length - size:
            span += 1
            start, length = spans[span]
        PyObject_GetBuffer(read[span], &data, PyBUF_SIMPLE)
        try:
            held = min(size, data.len - (log_offset - start))  # a file may be short
            record = <const byte *>data.buf + (log_offset - start if held > 0 else 0)
            if check(record, held, log_offset) and get64(record + 20) == get64(place + 12):
                memcpy(<char *>records + used, record, held)
                used += held
                count += 1
            else:
                damaged.append((log_offset, size))
        finally:
            PyBuffer_Release(&data)
        place += ENTRY_BYTES
    return records if used == total else records[:used], count


def is_intact(data, log_offset, queue_offset=None):
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    cdef const byte *at = <const byte *>view.buf
    try:
        if view.len < 40 or get64(at + 28) != log_offset:
            return False
        if queue_offset is not None and get64(at + 20) != queue_offset:
            return False
        return check(at, view.len, get64(at + 28))
    finally:
        PyBuffer_Release(&view)


def decode_record(data):
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    try:
        return decode(<const byte *>view.buf, view.len)
    finally:
        PyBuffer_Release(&view)


def decode_records(bytes data not None):
    cdef const byte *at = data
    cdef Py_ssize_t left = len(data), size
    cdef list records = []
    while left:
        size = min(<Py_ssize_t>get32(at), left) if left >= 4 else left
        records.append(decode(at, size))
        at += size
        left -= size
    return records


cdef bint meets(Text properties, str name, allowed) except -1:
    cdef Text wanted = utf8_of(name), value = Text(NULL, 0)
    cdef Property taken
    cdef Py_ssize_t at
    cdef int32_t number = 0
    while take_property(&properties, &taken):
        if is_same(taken.name, wanted):
            value = taken.value
    if value.at == NULL:
        return False
    if type(allowed) is not range:
        return text_of(value.at, value.size) in allowed
    for at in range(value.size):
        if at == INT32_DIGITS - 1 or not ord("0") <= value.at[at] <= ord("9"):
            return True
        number = number * 10 + (value.at[at] - ord("0"))
    return <int64_t>allowed.start <= number < <int64_t>allowed.stop


cdef bint passes(Text properties, tuple test) except -1:
    cdef Property taken
    ask, names, requirements = test
    if not is_utf8(properties):
        return plain.pulls.passes(PropertyTest(*test), read_properties(properties))
    for name, allowed in <tuple?>requirements:
        if not meets(properties, name, allowed):
            return False
    named = {}
    while take_property(&properties, &taken):
        for name in <tuple?>names:
            if is_same(taken.name, utf8_of(name)):
                named[name] = text_of(taken.value.at, taken.value.size)
    return ask(named)


def sift_records(bytes data not None, test, Py_ssize_t max_count, int64_t max_bytes):
    cdef Text rest = bytes_of(data)
    cdef Py_ssize_t size
    cdef Parts parts
    cdef tuple parts_of_test = tuple(test)
    cdef list passed = []
    left_out = None
    while rest.size:
        size = min(<Py_ssize_t>get32(rest.at), rest.size) if rest.size >= 4 else rest.size
        if not find_parts(rest.at, size, &parts):
            raise bad_record()
        if passes(Text(rest.at + parts.properties_at, size - parts.properties_at), parts_of_test):
            max_bytes -= size
            if passed and (max_bytes < 0 or len(passed) == max_count):
                left_out = get64(rest.at + 20)
                break
            passed.append(copy_of(rest.at, size))
        rest = Text(rest.at + size, rest.size - size)
    return b"".join(passed), len(passed), left_out


def cut_records(bytearray data not None, int64_t log_offset, int64_t room, list copies not None):
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    cdef const byte *at = <const byte *>view.buf
    cdef int64_t start = 0, end = min(view.len, room), size
    try:
        while end - start >= 4:
            size = get32(at + start)
            if size > end - start or not check(at + start, size, log_offset + start):
                break
            copies.append((decode(at + start, size), copy_of(at + start, size)))
            start += size
        return start
    finally:
        PyBuffer_Release(&view)
