# From a run of sends to their records, entries and receipts. What is rare is left to the twin.

cdef extern from *:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void *address)


def make_records(
    list commands not None,
    list sends not None,
    Py_ssize_t start,
    queue_counts,
    Py_ssize_t max_body_bytes,
    int64_t unusual_flags,
    frozenset unusual_properties not None,
    cluster,
    born_host,
    store_host,
):
    cdef Packed records = Packed.__new__(Packed)
    cdef Head head
    cdef Table table
    cdef Py_ssize_t at
    head.born_host, head.store_host = bytes_of(born_host), bytes_of(store_host)
    head.prepared_log_offset = 0
    for at in range(start, len(commands)):
        command, send = commands[at], sends[at]
        body, sys_flag = FRAME_BODY.of(command), SENT_SYS_FLAG.of(send)
        topic, queue_id = SENT_TOPIC.of(send), SENT_QUEUE_ID.of(send)
        if (
            FRAME_CODE.of(command) != send.code
            or FRAME_BINARY.of(command)
            or SENT_BATCH.of(send)
            or <int64_t>sys_flag & unusual_flags
            or len(body) > max_body_bytes
            or not 0 <= <int64_t>queue_id < <int64_t>queue_counts[topic]
        ):
            break
        table.count = 0
        reading = read_rows(&table, utf8_of(SENT_PROPERTIES.of(send)), unusual_properties)
        if reading == UNUSUAL:
            break
        head.topic, head.queue_id, head.sys_flag = utf8_of(topic), queue_id, sys_flag
        head.flag, head.reconsume_times = SENT_FLAG.of(send), SENT_RECONSUME_TIMES.of(send)
        head.born_timestamp_ms = SENT_BORN_TIMESTAMP.of(send)
        if reading == TOO_MANY or not records.add_sent(
            topic, &head, bytes_of(body), &table, utf8_of(cluster)
        ):
            rules = queue_counts, max_body_bytes, unusual_flags, unusual_properties, cluster
            return plain.make_records(commands, sends, start, *rules, born_host, store_host)
    return records


def unpack_batch(batch, frozenset unusual_properties not None):
    records = pack_batch(batch, unusual_properties)
    return plain.unpack_batch(batch, unusual_properties) if records is None else (records, False)


cdef Packed pack_batch(batch, frozenset unusual_properties):
    """None if anything about it is wrong or rare."""
    cdef Packed records = Packed.__new__(Packed)
    cdef dict properties = <dict?>batch.properties
    cdef Text rest = bytes_of(batch.body), cluster = utf8_of(properties[CLUSTER]), body, text
    cdef Py_ssize_t size
    cdef Head head
    cdef Table shared, table
    shared.count = 0
    for name, value in properties.items():
        if name in unusual_properties or not set_row(&shared, utf8_of(name), utf8_of(value)):
            return None
    topic = batch.topic
    read_head(&head, batch)
    head.prepared_log_offset = 0
    records.reserve(rest.size + rest.size // 4)
    while rest.size:
        if rest.size < BATCH_HEAD_BYTES + 2 or len(records.topics) == MAX_BATCH_ENTRIES:
            return None
        size, head.flag = <int32_t>get32(rest.at), get32(rest.at + 12)
        body = Text(rest.at + BATCH_HEAD_BYTES, <int32_t>get32(rest.at + 16))
        if size > rest.size or not 0 <= body.size <= size - BATCH_HEAD_BYTES - 2:
            return None
        text = Text(body.at + body.size + 2, size - BATCH_HEAD_BYTES - body.size - 2)
        if text.size != text.at[-2] << 8 | text.at[-1] or not is_utf8(text):
            return None
        table.count = shared.count
        memcpy(table.rows, shared.rows, shared.count * sizeof(Property))
        if read_rows(&table, text, unusual_properties) != USUAL:
            return None
        if not records.add_sent(topic, &head, body, &table, cluster):
            return None
        rest = Text(rest.at + size, rest.size - size)
    return records


def lay_out(
    records,
    Py_ssize_t start,
    queues,
    list grown not None,
    int64_t position,
    int64_t room,
    now_ms,
):
    cdef bint were_packed = type(records) is Packed, is_timed = False
    cdef Packed packed = records if were_packed else pack(records, start, room)
    cdef Py_ssize_t first = start if were_packed else 0, number, size, total = 0
    cdef int64_t stored_ms = now_ms, queue_offset, code
    cdef int32_t queue_id = 0
    cdef byte *at
    topic = queue = None
    timed_topics = queues.timed_topics
    for number in range(first, len(packed.topics)):
        at = packed.record_at(number)
        size = get32(at)
        if total + size > room:
            break
        if packed.topics[number] is not topic or <int32_t>get32(at + 12) != queue_id:
            topic, queue_id = packed.topics[number], get32(at + 12)
            queue, is_timed = queues[topic, queue_id], topic in timed_topics
        queue_offset, code = queue.end, packed.item(number).tag_code
        put64(put64(at + 20, queue_offset), position + total)
        put64(store_time_in(at), stored_ms)
        if is_timed or not were_packed:
            record = records[start + number - first]
            record.queue_offset, record.log_offset = queue_offset, position + total
            record.store_timestamp_ms = now_ms
            if is_timed:
                code = queues.entry_code(record)
        put64(put32(put64(grow(<bytearray?>queue.tail, ENTRY_BYTES), position + total), size), code)
        queue.end = queue_offset + 1
        queue.added_bytes += size
        grown.append(queue)
        total += size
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


def fill_receipts(tuple pieces not None, list commands not None, records):
    cdef Text a = bytes_of(pieces[0]), b = bytes_of(pieces[1]), c = bytes_of(pieces[2])
    cdef Text d = bytes_of(pieces[3]), e = bytes_of(pieces[4])
    cdef Py_ssize_t number, count = len(commands)
    cdef Py_ssize_t longest = 8 + a.size + b.size + c.size + d.size + e.size + 16 + 3 * 20
    cdef bytes room = copy_of(NULL, count * longest + 1)
    cdef byte *start = <byte *><const char *>room
    cdef byte *frame = start
    cdef byte *at
    cdef Place place
    for number in range(count):
        sent = commands[number]
        if FRAME_FLAG.of(sent) & ONEWAY:
            continue
        read_place(&place, records, number)
        at = put_hexadecimal(put_text(frame + 8, a), place.log_offset)
        at = put_decimal(put_text(at, b), place.queue_id)
        at = put_decimal(put_text(at, c), place.queue_offset)
        at = put_text(put_decimal(put_text(at, d), FRAME_OPAQUE.of(sent)), e)
        put32(put32(frame, at - frame - 4), at - frame - 8)
        frame = at
    return copy_of(start, frame - start)


def join_ids(str host not None, records):
    cdef Text prefix = utf8_of(host)
    cdef Py_ssize_t number, count = len(records)
    cdef bytes room = copy_of(NULL, count * (prefix.size + 17) + 1)
    cdef byte *at = <byte *><const char *>room
    cdef Place place
    for number in range(count):
        read_place(&place, records, number)
        at = put_hexadecimal(put_text(at, prefix), place.log_offset)
        at[0] = ord(",")
        at += 1
    return text_of(room, max(len(room) - 2, 0))
