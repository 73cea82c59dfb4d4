# From the bytes of plain sends to their records. What is rare is left to the twin.

cdef enum:  # a send's fields, in the order of their one-letter names
    GROUP, SENT_TOPIC, TEMPLATE, TEMPLATE_QUEUES, SENT_QUEUE, SENT_SYS_FLAG, BORN_MS, SENT_FLAG
    SENT_PROPERTIES, RECONSUMES, UNIT_MODE, MAX_RECONSUMES, IS_BATCH, SEND_FIELDS

cdef const char *LONG_NAMES[SEND_FIELDS]
LONG_NAMES[:] = [
    b"producerGroup", b"topic", b"defaultTopic", b"defaultTopicQueueNums", b"queueId", b"sysFlag",
    b"bornTimestamp", b"flag", b"properties", b"reconsumeTimes", b"unitMode", b"maxReconsumeTimes",
    b"batch",
]

cdef struct Sent:
    Text properties
    bint is_batch, is_forwarded


cdef inline int field_number(Text name, bint is_long) noexcept:
    """SEND_FIELDS for one that a send does not have."""
    cdef int number = 0
    if is_long:
        while number < SEND_FIELDS and not is_word(name, LONG_NAMES[number]):
            number += 1
        return number
    if name.size == 1 and 0 <= name.at[0] - ord("a") < SEND_FIELDS:
        return name.at[0] - ord("a")
    return SEND_FIELDS


cdef bint read_send(const Header *header, Head *head, Sent *sent) noexcept:
    """False unless its fields are all there, and are written in the usual way."""
    cdef int64_t[SEND_FIELDS] numbers
    cdef const Property *row
    cdef int at, field, seen = 0
    for field in range(SEND_FIELDS):
        numbers[field] = 0
    sent.properties.at, sent.properties.size, sent.is_forwarded = NULL, 0, False
    for at in range(header.fields.count):
        row = &header.fields.rows[at]
        field = field_number(row.name, header.code == SEND)
        seen |= 1 << field
        if field == SEND_FIELDS:
            sent.is_forwarded |= is_word(row.name, b"forwardedFrom")
        elif field == SENT_TOPIC:
            head.topic = row.value
        elif field == SENT_PROPERTIES:
            sent.properties = row.value
        elif field == UNIT_MODE or field == IS_BATCH:
            numbers[field] = is_word(row.value, b"true")
            if not (numbers[field] or is_word(row.value, b"false")):
                return False
        elif field != GROUP and field != TEMPLATE:
            if not read_number(row.value, &numbers[field]):
                return False
            if field != BORN_MS and not is_int32(numbers[field]):
                return False
    head.queue_id, head.sys_flag = numbers[SENT_QUEUE], numbers[SENT_SYS_FLAG]
    head.flag, head.reconsume_times = numbers[SENT_FLAG], numbers[RECONSUMES]
    head.born_timestamp_ms, sent.is_batch = numbers[BORN_MS], numbers[IS_BATCH]
    cdef int needed = 1 << GROUP | 1 << SENT_TOPIC | 1 << SENT_QUEUE
    return is_send_code(header.code) and seen & needed == needed


def take_sends(bytes data not None, Py_ssize_t start, rules, born_host, store_host, vouch):
    taken = take_usual_sends(data, start, rules, born_host, store_host, vouch)
    return taken or plain.take_sends(data, start, rules, born_host, store_host, vouch)


cdef tuple take_usual_sends(bytes data, Py_ssize_t start, rules, born_host, store_host, vouch):
    """None if one of them is rare."""
    cdef Text rest = bytes_from(data, start), text, body, last_topic = Text(NULL, -1)
    cdef Py_ssize_t size, before, max_body_bytes = rules.max_body_bytes
    cdef int64_t unusual_flags = rules.unusual_flags, queue_count = 0
    cdef frozenset unusual_properties = <frozenset?>rules.unusual_properties
    cluster_name, topic = rules.cluster, None
    cdef Text cluster = utf8_of(cluster_name)
    cdef Packed records = new_packed()
    cdef bytearray tickets = bytearray()
    cdef dict queue_counts = {}
    cdef byte[MAX_USUAL_HEADER_BYTES] room
    cdef byte *ticket
    cdef Header header
    cdef Table properties
    cdef Head head
    cdef Sent sent
    head.born_host, head.store_host = bytes_of(born_host), bytes_of(store_host)
    head.prepared_log_offset = 0
    while begins_as_send(rest) and is_sound_prefix(rest.at) and get32(rest.at) <= rest.size - 4:
        size, text = 4 + get32(rest.at), Text(rest.at + 8, get32(rest.at + 4) & 0xFFFFFF)
        body = Text(text.at + text.size, size - 8 - text.size)
        if not (
            read_usual_binary(text, &header) if rest.at[4] else read_usual_json(text, room, &header)
        ):
            return None
        if not read_send(&header, &head, &sent):
            return None
        if not is_same(head.topic, last_topic):
            topic = text_of(head.topic.at, head.topic.size)
            if topic not in queue_counts:
                queue_counts[topic] = rules.queue_count(topic)
            last_topic, queue_count = utf8_of(topic), queue_counts[topic]
        if (
            header.flag & RESPONSE
            or sent.is_forwarded
            or head.sys_flag & unusual_flags
            or body.size > max_body_bytes
            or not 0 <= head.queue_id < queue_count
        ):
            break
        properties.count = 0
        reading = read_rows(&properties, sent.properties, unusual_properties)
        if reading == UNUSUAL:
            break
        if reading == TOO_MANY or vouch is not None and not sort_fields(&header.fields):
            return None
        if vouch is not None and not is_vouched_for(&header.fields, body, vouch):
            break
        before = len(records.topics)
        if not before:
            records.reserve(rest.size + rest.size // 8)
        if not sent.is_batch:
            if not records.add_sent(topic, &head, body, &properties, cluster):
                return None
        elif body.size // (BATCH_HEAD_BYTES + 2) * (sent.properties.size + 1) > MAX_FRAME_BYTES:
            break
        elif not add_batch(records, topic, head, body, &properties, cluster, unusual_properties):
            return None
        ticket = put32(grow(tickets, TICKET_BYTES), header.opaque)
        ticket = put32(ticket, len(records.topics) - before)
        ticket[0], ticket[1] = header.flag & ONEWAY != 0, rest.at[4]
        rest = Text(rest.at + size, rest.size - size)
    return len(data) - rest.size, records, bytes(tickets)


def unpack_batch(batch, frozenset unusual_properties not None):
    records = pack_batch(batch, unusual_properties)
    return plain.unpack_batch(batch, unusual_properties) if records is None else (records, False)


cdef Packed pack_batch(batch, frozenset unusual_properties):
    """None if anything about it is wrong or rare."""
    cdef Packed records = new_packed()
    cdef dict properties = <dict?>batch.properties
    cdef Text body = bytes_of(batch.body), cluster = utf8_of(properties[CLUSTER])
    cdef Head head
    cdef Table shared
    shared.count = 0
    for name, value in properties.items():
        if name in unusual_properties or not set_row(&shared, utf8_of(name), utf8_of(value)):
            return None
    read_head(&head, batch)
    head.prepared_log_offset = 0
    records.reserve(body.size + body.size // 4)
    is_added = add_batch(records, batch.topic, head, body, &shared, cluster, unusual_properties)
    return records if is_added else None


cdef bint add_batch(
    Packed records, topic, Head head, Text rest, Table *shared, Text cluster, frozenset unusual
) except -1:
    """False if anything about it is wrong or rare, and then any part may have been added."""
    cdef Py_ssize_t size, count = 0
    cdef Text body, text
    cdef Table table
    if not set_row(shared, utf8_of(CLUSTER), cluster):
        return False
    while rest.size:
        if rest.size < BATCH_HEAD_BYTES + 2 or count == MAX_BATCH_ENTRIES:
            return False
        size, head.flag = <int32_t>get32(rest.at), get32(rest.at + 12)
        body = Text(rest.at + BATCH_HEAD_BYTES, <int32_t>get32(rest.at + 16))
        if size > rest.size or not 0 <= body.size <= size - BATCH_HEAD_BYTES - 2:
            return False
        text = Text(body.at + body.size + 2, size - BATCH_HEAD_BYTES - body.size - 2)
        if text.size != text.at[-2] << 8 | text.at[-1] or not is_utf8(text):
            return False
        table.count = shared.count
        memcpy(table.rows, shared.rows, shared.count * sizeof(Property))
        if read_rows(&table, text, unusual) != USUAL:
            return False
        if not records.add_sent(topic, &head, body, &table, cluster):
            return False
        rest = Text(rest.at + size, rest.size - size)
        count += 1
    return count > 0
