# Records that are kept encoded, so that a message on its way to the log costs no Python object.

cdef struct Head:
    int32_t queue_id, flag, sys_flag, reconsume_times
    int64_t born_timestamp_ms, prepared_log_offset
    Text topic, born_host, store_host

cdef struct Item:
    Py_ssize_t start
    int32_t tag_code

cdef struct Key:
    Py_ssize_t record_number
    uint32_t hashed

cdef struct Place:
    int64_t queue_id, queue_offset, log_offset, store_timestamp_ms


@cython.final
@cython.internal
@cython.no_gc
cdef class Packed:
    """A sequence of records that is only read. Indexing decodes one."""

    cdef bytearray data, items, keys
    cdef list topics
    cdef Py_ssize_t used

    def __len__(self):
        return len(self.topics)

    def __getitem__(self, Py_ssize_t number):
        cdef const byte *at = self.record_at(number)
        return decode(at, get32(at))

    cdef inline Item *item(self, Py_ssize_t number) noexcept:
        return <Item *>PyByteArray_AS_STRING(self.items) + number

    cdef byte *record_at(self, Py_ssize_t number) except NULL:
        if not 0 <= number < len(self.topics) or len(self.data) < self.used:
            raise IndexError(number)
        return <byte *>PyByteArray_AS_STRING(self.data) + self.item(number).start

    cdef int reserve(self, Py_ssize_t size) except -1:
        if self.used + size > len(self.data):
            PyByteArray_Resize(self.data, max(self.used + size, 2 * self.used))
        return 0

    cdef int add(self, topic, const Head *head, Text body, Text properties, Text tag) except -1:
        cdef Py_ssize_t born_size = head.born_host.size, store_size = head.store_host.size
        if head.topic.size > 255 or born_size not in (8, 20) or store_size not in (8, 20):
            raise ValueError("a record's topic or host has an impossible length")
        cdef Py_ssize_t size = HEAD_BYTES + born_size + store_size + body.size
        size += 1 + head.topic.size + 2 + properties.size
        cdef int32_t sys_flag = head.sys_flag & ~(BORN_HOST_V6 | STORE_HOST_V6)
        sys_flag |= BORN_HOST_V6 * (born_size == 20) | STORE_HOST_V6 * (store_size == 20)
        self.reserve(size)
        cdef byte *at = <byte *>PyByteArray_AS_STRING(self.data) + self.used
        at = put32(put32(put32(at, size), MAGIC), masked_crc(body.at, body.size))
        at = put32(put32(at, head.queue_id), head.flag)
        at = put32(put64(put64(at, 0), 0), sys_flag)
        at = put_text(put64(at, head.born_timestamp_ms), head.born_host)
        at = put_text(put64(at, 0), head.store_host)
        at = put64(put32(at, head.reconsume_times), head.prepared_log_offset)
        at = put_text(put32(at, body.size), body)
        at[0] = head.topic.size
        at = put_text(at + 1, head.topic)
        at[0], at[1] = properties.size >> 8, properties.size
        put_text(at + 2, properties)
        (<Item *>grow(self.items, sizeof(Item)))[0] = Item(self.used, hash_utf8(0, tag))
        self.topics.append(topic)
        self.used += size
        return 0

    cdef bint add_sent(
        self, topic, const Head *head, Text body, Table *table, Text cluster
    ) except -1:
        """False, with nothing added, if its properties are too many or too long or hold a NUL."""
        cdef byte[MAX_PROPERTIES_BYTES + 1] room
        cdef Py_ssize_t used = 0
        cdef int row
        if not set_row(table, utf8_of(CLUSTER), cluster):
            return False
        for row in range(table.count):
            if not is_word(table.rows[row].name, b"WAIT"):
                used = put_property(room, used, table.rows[row].name, table.rows[row].value)
                if used < 0:
                    return False
        if memchr(room, 0, used):
            return False
        cdef const byte *text = room  # of an array, Cython's constructor would copy the content
        self.add(topic, head, body, Text(text, used - 1), value_in(table, b"TAGS"))
        cdef Text unique = value_in(table, b"UNIQ_KEY"), own = value_in(table, b"KEYS")
        add_keys(self.keys, len(self.topics) - 1, head.topic, unique, own)
        return True

    cdef object laid_out(self, Py_ssize_t start, Py_ssize_t size):
        if size < self.used:
            return copy_of(<byte *>PyByteArray_AS_STRING(self.data) + start, size)
        PyByteArray_Resize(self.data, size)
        return self.data


cdef Packed new_packed():
    # Not in `__cinit__`, for which Cython's own code does arithmetic on a null pointer.
    cdef Packed new = Packed.__new__(Packed)
    new.data, new.items, new.keys, new.topics = bytearray(), bytearray(), bytearray(), []
    return new


cdef int read_head(Head *head, record) except -1:
    """It points into the record, and is good until that changes."""
    head.queue_id, head.flag = QUEUE_ID.of(record), FLAG.of(record)
    head.sys_flag, head.reconsume_times = SYS_FLAG.of(record), RECONSUME_TIMES.of(record)
    head.born_timestamp_ms = BORN_TIMESTAMP_MS.of(record)
    head.prepared_log_offset = PREPARED_LOG_OFFSET.of(record)
    head.topic = utf8_of(TOPIC.of(record))
    head.born_host = bytes_of(BORN_HOST.of(record))
    head.store_host = bytes_of(STORE_HOST.of(record))
    return 0


cdef Packed pack(records, Py_ssize_t start, int64_t room):
    """Those from `start` on, up to the first that passes `room`. Their keys are left out."""
    cdef Packed packed = new_packed()
    cdef Head head
    cdef Text body
    cdef Py_ssize_t number
    for number in range(start, len(records)):
        record = records[number]
        properties = <dict?>PROPERTIES.of(record)
        text = write_properties(properties)
        read_head(&head, record)
        body = bytes_of(BODY.of(record))
        packed.add(TOPIC.of(record), &head, body, bytes_of(text), value_of(properties, TAGS))
        if packed.used > room:
            break
    return packed


cdef inline byte *store_time_in(byte *record) noexcept:
    return record + 48 + (20 if record[39] & BORN_HOST_V6 else 8)


cdef int read_place(Place *place, records, Py_ssize_t number) except -1:
    cdef byte *at
    if type(records) is Packed:
        at = (<Packed>records).record_at(number)
        place[0] = Place(
            <int32_t>get32(at + 12), get64(at + 20), get64(at + 28), get64(store_time_in(at))
        )
    else:
        record = records[number]
        place.queue_id, place.queue_offset = QUEUE_ID.of(record), QUEUE_OFFSET.of(record)
        place.log_offset = LOG_OFFSET.of(record)
        place.store_timestamp_ms = STORE_TIMESTAMP_MS.of(record)
    return 0


cdef int add_keys(bytearray keys, Py_ssize_t number, Text topic, Text unique, Text own) except -1:
    cdef uint32_t prefix = hash_utf8(0, topic) * 31 + ord("#")
    cdef const byte *space
    cdef Py_ssize_t size
    if unique.at != NULL:
        add_key(keys, number, hash_utf8(prefix, unique))
    while own.size > 0:
        space = <const byte *>memchr(own.at, ord(" "), own.size)
        size = own.size if space == NULL else space - own.at
        if size:
            add_key(keys, number, hash_utf8(prefix, Text(own.at, size)))
        own = Text(own.at + size + 1, own.size - size - 1)
    return 0


cdef inline int add_key(bytearray keys, Py_ssize_t number, uint32_t hashed) except -1:
    cdef uint32_t absolute = -hashed if hashed >> 31 else hashed
    (<Key *>grow(keys, sizeof(Key)))[0] = Key(number, absolute & 0x7FFFFFFF)
    return 0


cdef bytearray keys_of(records):
    if type(records) is Packed:
        return (<Packed>records).keys
    cdef bytearray keys = bytearray()
    cdef Text unique, own
    for number, record in enumerate(records):
        properties = <dict?>PROPERTIES.of(record)
        unique, own = value_of(properties, UNIQ_KEY), value_of(properties, KEYS)
        add_keys(keys, number, utf8_of(TOPIC.of(record)), unique, own)
    return keys
