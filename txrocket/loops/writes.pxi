# From records to the bytes of the log, and to the entries of its queues and key index.

cdef extern from *:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void *address)


cdef enum:
    RECENT_QUEUES = 16

cdef struct Growing:  # a queue's counts, kept here while it grows; `queues` keeps it alive
    PyObject *topic
    PyObject *queue
    PyObject *tail
    int32_t queue_id
    bint is_timed
    int64_t end, added_bytes


cdef int put_back(Growing *growing) except -1:
    if growing.topic != NULL:
        growing.topic, queue = NULL, <object>growing.queue
        queue.end = growing.end
        queue.added_bytes += growing.added_bytes
    return 0


cdef Growing *growing_queue(Growing *recent, queues, topic, int32_t queue_id) except NULL:
    cdef Growing *growing = &recent[<uint32_t>queue_id % RECENT_QUEUES]
    if growing.topic != <PyObject *>topic or growing.queue_id != queue_id:
        put_back(growing)
        queue = queues[topic, queue_id]
        tail = <bytearray?>queue.tail
        growing.queue, growing.tail = <PyObject *>queue, <PyObject *>tail
        growing.is_timed, growing.end = topic in queues.timed_topics, queue.end
        growing.topic, growing.queue_id, growing.added_bytes = <PyObject *>topic, queue_id, 0
    return growing


def lay_out(
    records,
    Py_ssize_t start,
    queues,
    list grown not None,
    int64_t position,
    int64_t room,
    now_ms,
):
    cdef bint were_packed = type(records) is Packed
    cdef Packed packed = records if were_packed else pack(records, start, room)
    cdef Py_ssize_t first = start if were_packed else 0, number, size, total = 0
    cdef int64_t stored_ms = now_ms, code
    cdef Growing[RECENT_QUEUES] recent
    cdef Growing *queue
    cdef byte *at
    for number in range(RECENT_QUEUES):
        recent[number].topic = NULL
    try:
        for number in range(first, len(packed.topics)):
            at = packed.record_at(number)
            size, code = get32(at), packed.item(number).tag_code
            if total + size > room:
                break
            queue = growing_queue(recent, queues, packed.topics[number], get32(at + 12))
            put64(put64(at + 20, queue.end), position + total)
            put64(store_time_in(at), stored_ms)
            if queue.is_timed or not were_packed:
                record = records[start + number - first]
                record.queue_offset, record.log_offset = queue.end, position + total
                record.store_timestamp_ms = now_ms
                if queue.is_timed:
                    code = queues.entry_code(record)
            at = grow(<bytearray>queue.tail, ENTRY_BYTES)
            put64(put32(put64(at, position + total), size), code)
            queue.end += 1
            queue.added_bytes += size
            grown.append(<object>queue.queue)
            total += size
    finally:
        for number in range(RECENT_QUEUES):
            put_back(&recent[number])
    return packed.laid_out(packed.item(first).start, total) if total else b""


def index_keys(records, size_t skipped, file, int32_t capacity):
    header = file.header
    cdef bytearray tail = <bytearray?>file.tail, keys = keys_of(records)
    cdef const Key *key = <Key *>PyByteArray_AS_STRING(keys)
    cdef size_t at, key_count = len(keys) // sizeof(Key)
    cdef int32_t first = header.next_entry, number = first, newly_used = 0
    cdef int64_t first_ms = header.first_timestamp_ms
    cdef uint64_t seconds
    cdef uint32_t slot_count
    cdef int32_t *slot
    cdef byte *entry
    cdef Place place
    cdef Py_buffer slots
    PyObject_GetBuffer(file.slots, &slots, PyBUF_WRITABLE)
    try:
        slot_count = slots.len // 4
        if not slot_count:
            raise ValueError("an index file needs a slot")
        for at in range(skipped, key_count):  # the table is too large for the processor's caches
            prefetch(<int32_t *>slots.buf + key[at].hashed % slot_count)
        for at in range(skipped, key_count):
            if number >= capacity:
                return number - first, records[key[at].record_number]
            read_place(&place, records, key[at].record_number)
            seconds = (<uint64_t>max(place.store_timestamp_ms, first_ms) - first_ms) // 1000
            slot = <int32_t *>slots.buf + key[at].hashed % slot_count
            entry = put64(put32(grow(tail, ENTRY_BYTES), key[at].hashed), place.log_offset)
            put32(put32(entry, min(seconds, <uint64_t>0x7FFFFFFF)), slot[0])
            newly_used += slot[0] == 0
            slot[0] = number
            number += 1
        return number - first, None
    finally:
        PyBuffer_Release(&slots)
        if number > first:
            header.next_entry = number
            header.slots_used += newly_used
            header.last_log_offset = place.log_offset
            header.last_timestamp_ms = place.store_timestamp_ms
