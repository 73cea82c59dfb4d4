# From records that have been laid out to the frames that tell of them.


cdef byte *put_ids(
    byte *at, Text host, records, Py_ssize_t first, Py_ssize_t count
) except NULL:
    cdef Py_ssize_t number
    cdef Place place
    for number in range(first, first + count):
        read_place(&place, records, number)
        if number > first:
            at[0] = ord(",")
            at += 1
        at = put_hexadecimal(put_text(at, host), place.log_offset)
    return at


def join_ids(str host not None, records):
    cdef Text prefix = utf8_of(host)
    cdef Py_ssize_t count = len(records)
    cdef bytes room = copy_of(NULL, count * (prefix.size + 17) + 2)
    cdef byte *start = <byte *><const char *>room
    return text_of(start, put_ids(start, prefix, records, 0, count) - start)


cdef inline byte *begin_field(byte *at, const char *name) noexcept:
    """Returns where its value goes."""
    at[0], at[1] = 0, strlen(name)
    return put_text(at + 2, Text(<const byte *>name, strlen(name))) + 4


cdef inline byte *end_sized(byte *value, byte *end) noexcept:
    put32(value - 4, end - value)
    return end


def fill_receipts(form, bytes tickets not None, records):
    host_bytes, pieces = form.host, <tuple?>form.json_pieces
    start_bytes, end_bytes = form.binary_start, form.binary_end
    cdef Text host = bytes_of(host_bytes), a = bytes_of(pieces[0]), b = bytes_of(pieces[1])
    cdef Text c = bytes_of(pieces[2]), d = bytes_of(pieces[3]), e = bytes_of(pieces[4])
    cdef Text binary_start = bytes_of(start_bytes), binary_end = bytes_of(end_bytes)
    cdef Py_ssize_t ticket_count = len(tickets) // TICKET_BYTES, record_count = len(records)
    cdef Py_ssize_t longest = 8 + 3 * 20 + max(  # but for its ids
        a.size + b.size + c.size + d.size + e.size, binary_start.size + binary_end.size + 64
    )
    cdef bytes room = copy_of(NULL, ticket_count * longest + record_count * (host.size + 17) + 2)
    cdef const byte *ticket
    cdef byte *start = <byte *><const char *>room
    cdef byte *frame = start
    cdef byte *at
    cdef byte *fields
    cdef Py_ssize_t number, first, count = 0, taken = 0
    cdef Place place
    for number in range(ticket_count):
        ticket = <const byte *>tickets + number * TICKET_BYTES
        first, count = taken, <int32_t>get32(ticket + 4)
        taken += count
        if count < 1 or taken > record_count:
            raise IndexError("a ticket has no records")
        if ticket[8]:
            continue
        read_place(&place, records, first)
        if ticket[9]:
            at = put32(put_text(frame + 8, binary_start), get32(ticket))
            fields = put32(put32(at, RESPONSE), 0) + 4
            at = begin_field(fields, b"msgId")
            at = begin_field(end_sized(at, put_ids(at, host, records, first, count)), b"queueId")
            at = begin_field(end_sized(at, put_decimal(at, place.queue_id)), b"queueOffset")
            at = end_sized(at, put_decimal(at, place.queue_offset))
            at = end_sized(fields, put_text(at, binary_end))
        else:
            at = put_ids(put_text(frame + 8, a), host, records, first, count)
            at = put_decimal(put_text(at, b), place.queue_id)
            at = put_decimal(put_text(at, c), place.queue_offset)
            at = put_text(put_decimal(put_text(at, d), <int32_t>get32(ticket)), e)
        put32(put32(frame, at - frame - 4), (ticket[9] != 0) << 24 | at - frame - 8)
        frame = at
    return copy_of(start, frame - start)
