# From a run of sends to their records, entries and receipts.


def make_records(
    list commands not None,
    list sends not None,
    Py_ssize_t start,
    queue_counts,
    Py_ssize_t max_body_bytes,
    frozenset unusual_properties not None,
    cluster,
    born_host,
    store_host,
):
    cdef list records = []
    cdef dict properties
    cdef const char *text
    cdef Py_ssize_t at, size
    for at in range(start, len(commands)):
        command, send = commands[at], sends[at]
        body, sys_flag = FRAME_BODY.of(command), SENT_SYS_FLAG.of(send)
        topic, queue_id = SENT_TOPIC.of(send), SENT_QUEUE_ID.of(send)
        if (
            FRAME_CODE.of(command) != send.code
            or FRAME_BINARY.of(command)
            or SENT_BATCH.of(send)
            or <int64_t>sys_flag & PREPARED
            or len(body) > max_body_bytes
            or not 0 <= <int64_t>queue_id < <int64_t>queue_counts[topic]
        ):
            break
        given = SENT_PROPERTIES.of(send)
        text = PyUnicode_AsUTF8AndSize(given, &size)
        properties = read_properties(<const byte *>text, size, {})
        for name in properties:
            if name in unusual_properties:
                return records
        properties.pop(WAIT, None)
        properties[CLUSTER] = cluster
        records.append(
            Record(
                topic, queue_id, body, properties, SENT_FLAG.of(send), sys_flag,
                SENT_BORN_TIMESTAMP.of(send), born_host, store_host, SENT_RECONSUME_TIMES.of(send),
            )
        )
    return records


def unpack_batch(batch):
    cdef bytes data = <bytes?>batch.body
    cdef dict shared = <dict?>batch.properties, properties
    cdef const byte *at = data
    cdef Py_ssize_t left = len(data), size, body_length, text_length
    cdef list records = []
    topic, queue_id = batch.topic, batch.queue_id
    sys_flag, times = batch.sys_flag, batch.reconsume_times
    born_ms, born_host, store_host = batch.born_timestamp_ms, batch.born_host, batch.store_host
    while left >= BATCH_HEAD_BYTES + 2 and len(records) < MAX_BATCH_ENTRIES:
        size, body_length = <int32_t>get32(at), <int32_t>get32(at + 16)
        text_length = size - BATCH_HEAD_BYTES - body_length - 2
        if body_length < 0 or text_length < 0 or size > left:
            break
        if text_length != at[size - text_length - 2] << 8 | at[size - text_length - 1]:
            break
        properties = read_properties(at + size - text_length, text_length, shared.copy())
        properties.pop(WAIT, None)
        properties[CLUSTER] = shared[CLUSTER]
        body, flag = copy_of(at + BATCH_HEAD_BYTES, body_length), <int32_t>get32(at + 12)
        records.append(
            Record(
                topic, queue_id, body, properties, flag, sys_flag, born_ms, born_host, store_host,
                times,
            )
        )
        at += size
        left -= size
    if left:
        decode_batch(data)  # which says what is wrong
        raise AssertionError("the twins disagree about a batch")
    return records


cdef byte *grow_by_an_entry(bytearray entries) except NULL:
    cdef Py_ssize_t size = len(entries)
    PyByteArray_Resize(entries, size + ENTRY_BYTES)
    return <byte *>PyByteArray_AS_STRING(entries) + size


def lay_out(records, queues, list grown not None, int64_t position, int64_t room, now_ms):
    cdef list fitting = []
    cdef bytes body, text, born_host, store_host, data
    cdef const char *topic
    cdef Py_ssize_t topic_size, size, total = 0
    # What is measured here is kept, so that nothing can change it before it is written.
    for record in records:
        name, text = TOPIC.of(record), write_properties(<dict?>PROPERTIES.of(record))
        body = <bytes?>BODY.of(record)
        born_host, store_host = <bytes?>BORN_HOST.of(record), <bytes?>STORE_HOST.of(record)
        PyUnicode_AsUTF8AndSize(name, &topic_size)
        if topic_size > 255 or len(born_host) not in (8, 20) or len(store_host) not in (8, 20):
            raise ValueError("a record's topic or host has an impossible length")
        size = HEAD_BYTES + len(born_host) + len(store_host)
        size += len(body) + 1 + topic_size + 2 + len(text)
        if total + size > room:
            break
        total += size
        fitting.append((record, name, text, body, born_host, store_host, size))

    data = copy_of(NULL, total)
    cdef byte *at = <byte *><const char *>data
    cdef int64_t stored_ms = now_ms, queue_offset, code
    cdef int32_t sys_flag
    timed_topics = queues.timed_topics
    for record, name, text, body, born_host, store_host, size in fitting:
        queue_id = QUEUE_ID.of(record)
        queue = queues[name, queue_id]
        record.queue_offset = end = queue.end
        record.log_offset, record.store_timestamp_ms, queue_offset = position, now_ms, end
        sys_flag = <int32_t>SYS_FLAG.of(record) & ~(BORN_HOST_V6 | STORE_HOST_V6)
        sys_flag |= BORN_HOST_V6 * (len(born_host) == 20) | STORE_HOST_V6 * (len(store_host) == 20)
        at = put32(put32(put32(at, size), MAGIC), masked_crc(body, len(body)))
        at = put32(put32(at, <int32_t>queue_id), <int32_t>FLAG.of(record))
        at = put32(put64(put64(at, queue_offset), position), sys_flag)
        at = put_bytes(put64(at, <int64_t>BORN_TIMESTAMP_MS.of(record)), born_host)
        at = put_bytes(put64(at, stored_ms), store_host)
        at = put32(at, <int32_t>RECONSUME_TIMES.of(record))
        at = put64(at, <int64_t>PREPARED_LOG_OFFSET.of(record))
        at = put_bytes(put32(at, len(body)), body)
        topic = PyUnicode_AsUTF8AndSize(name, &topic_size)
        at[0] = topic_size
        memcpy(at + 1, topic, topic_size)
        at += 1 + topic_size
        at[0], at[1] = len(text) >> 8, len(text)
        at = put_bytes(at + 2, text)

        if name in timed_topics:
            code = queues.entry_code(record)
        else:
            code = <int32_t>hash_text(0, <str?>(<dict?>PROPERTIES.of(record)).get(TAGS, ""))
        put64(put32(put64(grow_by_an_entry(<bytearray?>queue.tail), position), size), code)
        queue.end = queue_offset + 1
        queue.added_bytes += size
        grown.append(queue)
        position += size
    return data


cdef list hash_keys(str topic, dict properties):
    cdef uint32_t prefix = hash_character(hash_text(0, topic), ord("#")), total = prefix
    cdef Py_UCS4 character
    cdef bint is_in_key = False
    cdef list hashes = []
    if (unique := properties.get(UNIQ_KEY)) is not None:
        hashes.append(<int32_t>hash_text(prefix, <str?>unique))
    for character in <str?>properties.get(KEYS, ""):
        if character != " ":
            total, is_in_key = hash_character(total, character), True
        elif is_in_key:
            hashes.append(<int32_t>total)
            total, is_in_key = prefix, False
    if is_in_key:
        hashes.append(<int32_t>total)
    return hashes


def index_keys(records, Py_ssize_t skipped, file, int32_t capacity):
    header = file.header
    cdef bytearray tail = <bytearray?>file.tail
    cdef int32_t first = header.next_entry, number = first, newly_used = 0
    cdef int64_t first_ms = header.first_timestamp_ms, stored_ms = 0, log_offset = 0, signed_hash
    cdef uint64_t seconds
    cdef uint32_t hashed
    cdef int32_t *slot
    cdef byte *entry
    cdef Py_buffer slots
    PyObject_GetBuffer(file.slots, &slots, PyBUF_WRITABLE)
    try:
        if slots.len < 4:
            raise ValueError("an index file needs a slot")
        for record in records:
            for signed_hash in hash_keys(<str?>TOPIC.of(record), <dict?>PROPERTIES.of(record)):
                if skipped:
                    skipped -= 1
                    continue
                if number >= capacity:
                    return number - first, record
                log_offset, stored_ms = LOG_OFFSET.of(record), STORE_TIMESTAMP_MS.of(record)
                seconds = (<uint64_t>max(stored_ms, first_ms) - <uint64_t>first_ms) // 1000
                hashed = (-signed_hash if signed_hash < 0 else signed_hash) & 0x7FFFFFFF
                slot = <int32_t *>slots.buf + hashed % <size_t>(slots.len // 4)
                entry = put64(put32(grow_by_an_entry(tail), hashed), log_offset)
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
            header.last_log_offset, header.last_timestamp_ms = log_offset, stored_ms


def fill_receipts(tuple pieces not None, list commands not None, list records not None):
    cdef bytes a, b, c, d, e
    a, b, c, d, e = [<bytes?>piece for piece in pieces]
    cdef Py_ssize_t number, count = len(commands)
    cdef Py_ssize_t longest = 8 + len(a) + len(b) + len(c) + len(d) + len(e) + 16 + 3 * 20
    cdef bytes room = copy_of(NULL, count * longest + 1)
    cdef byte *start = <byte *><const char *>room
    cdef byte *frame = start
    cdef byte *at
    for number in range(count):
        sent, record = commands[number], records[number]
        if FRAME_FLAG.of(sent) & ONEWAY:
            continue
        at = put_hexadecimal(put_bytes(frame + 8, a), LOG_OFFSET.of(record))
        at = put_decimal(put_bytes(at, b), QUEUE_ID.of(record))
        at = put_decimal(put_bytes(at, c), QUEUE_OFFSET.of(record))
        at = put_bytes(put_decimal(put_bytes(at, d), FRAME_OPAQUE.of(sent)), e)
        put32(put32(frame, at - frame - 4), at - frame - 8)
        frame = at
    return copy_of(start, frame - start)


def join_ids(str host not None, list records not None):
    cdef bytes prefix = host.encode()
    cdef Py_ssize_t number, count = len(records)
    cdef bytes room = copy_of(NULL, count * (len(prefix) + 17) + 1)
    cdef byte *at = <byte *><const char *>room
    for number in range(count):
        at = put_hexadecimal(put_bytes(at, prefix), records[number].log_offset)
        at[0] = ord(",")
        at += 1
    return text_of(room, max(len(room) - 2, 0))
