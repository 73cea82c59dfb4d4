# Reads a frame's header as the usual clients write it, into fields that are no Python objects.
# Each reader returns False for anything else, be it good or bad, and Python then decides.

cdef enum:
    MAX_USUAL_HEADER_BYTES = 16384
    MAX_DIGITS = 18  # any number of so many fits in 64 bits

cdef struct Header:
    int64_t code, opaque, flag
    Table fields  # in their order, in which a name may come again

cdef struct Cursor:
    const byte *at
    const byte *end
    byte *room  # for texts without their escapes, which are never longer than with them


cdef bint read_number(Text text, int64_t *number) noexcept:
    """Only as `str` would write it."""
    cdef bint is_negative = text.size > 0 and text.at[0] == ord("-")
    cdef Py_ssize_t at = is_negative
    cdef int64_t total = 0
    if not 0 < text.size - at <= MAX_DIGITS or text.at[at] == ord("0") and text.size > 1:
        return False
    while at < text.size:
        if not ord("0") <= text.at[at] <= ord("9"):
            return False
        total = total * 10 + (text.at[at] - ord("0"))
        at += 1
    number[0] = -total if is_negative else total
    return True


cdef inline bint is_int32(int64_t number) noexcept:
    return INT32_MIN <= number <= INT32_MAX


cdef inline bint skip(Cursor *cursor, byte expected) noexcept:
    if cursor.at == cursor.end or cursor.at[0] != expected:
        return False
    cursor.at += 1
    return True


cdef inline int escaped_character(const byte *at, const byte *end) noexcept:
    """Of what follows a backslash. It is -1 for the rarer escapes, and for bad ones."""
    cdef int place, digit, character = 0
    if at == end:
        return -1
    if at[0] == ord('"') or at[0] == ord("\\") or at[0] == ord("/"):
        return at[0]
    if at[0] != ord("u") or end - at < 5:
        return ord("\n") if at[0] == ord("n") else ord("\t") if at[0] == ord("t") else -1
    for place in range(1, 5):
        if ord("0") <= at[place] <= ord("9"):
            digit = at[place] - ord("0")
        elif ord("a") <= at[place] | 0x20 <= ord("f"):
            digit = (at[place] | 0x20) - ord("a") + 10
        else:
            return -1
        character = character << 4 | digit
    return -1 if 0xD800 <= character < 0xE000 else character


cdef inline byte *put_character(byte *at, int character) noexcept:
    if character < 0x80:
        at[0] = character
        return at + 1
    if character < 0x800:
        at[0], at[1] = 0xC0 | character >> 6, 0x80 | character & 0x3F
        return at + 2
    at[0] = 0xE0 | character >> 12
    at[1], at[2] = 0x80 | character >> 6 & 0x3F, 0x80 | character & 0x3F
    return at + 3


cdef inline bint take_quoted(Cursor *cursor, Text *text) noexcept:
    if not skip(cursor, ord('"')):
        return False
    cdef const byte *at = cursor.at
    cdef const byte *end = cursor.end
    cdef byte *written = cursor.room
    cdef int character
    while at < end and at[0] >= 0x20:
        if at[0] == ord('"'):
            text[0] = Text(cursor.room, written - cursor.room)
            cursor.at, cursor.room = at + 1, written
            return True
        if at[0] != ord("\\"):
            written[0] = at[0]
            written += 1
            at += 1
            continue
        character = escaped_character(at + 1, end)
        if character < 0:
            return False
        written = put_character(written, character)
        at += 6 if at[1] == ord("u") else 2
    return False


cdef inline Text take_bare(Cursor *cursor) noexcept:
    """A value without quotes."""
    cdef const byte *start = cursor.at
    while cursor.at < cursor.end and cursor.at[0] != ord(",") and cursor.at[0] != ord("}"):
        cursor.at += 1
    return Text(start, cursor.at - start)


cdef bint take_json_fields(Cursor *cursor, Table *fields) noexcept:
    cdef Property *row
    cdef int64_t number
    fields.count = 0
    if not skip(cursor, ord("{")):
        return False
    while fields.count < MAX_TABLE_ROWS:
        row = &fields.rows[fields.count]
        fields.count += 1
        if not (take_quoted(cursor, &row.name) and skip(cursor, ord(":"))):
            return False
        if cursor.at < cursor.end and cursor.at[0] != ord('"'):  # as the C++ client writes numbers
            row.value = take_bare(cursor)
            if not read_number(row.value, &number):
                return False
        elif not take_quoted(cursor, &row.value):
            return False
        if not skip(cursor, ord(",")):
            return skip(cursor, ord("}"))
    return False


cdef bint read_usual_json(Text text, byte *room, Header *header) except -1:
    cdef Cursor cursor = Cursor(text.at, text.at + text.size, room)
    cdef Text name, ignored
    cdef int64_t version
    cdef bint is_read
    header.code = header.opaque = header.flag = header.fields.count = 0
    if text.size > MAX_USUAL_HEADER_BYTES or not (is_utf8(text) and skip(&cursor, ord("{"))):
        return False
    while take_quoted(&cursor, &name) and skip(&cursor, ord(":")):
        if is_word(name, b"extFields"):
            is_read = take_json_fields(&cursor, &header.fields)
        elif is_word(name, b"code"):
            is_read = read_number(take_bare(&cursor), &header.code)
        elif is_word(name, b"flag"):
            is_read = read_number(take_bare(&cursor), &header.flag)
        elif is_word(name, b"opaque"):
            is_read = read_number(take_bare(&cursor), &header.opaque) and is_int32(header.opaque)
        elif is_word(name, b"version"):
            is_read = read_number(take_bare(&cursor), &version)
        else:
            is_read = take_quoted(&cursor, &ignored)
        if not is_read:
            return False
        if skip(&cursor, ord("}")):
            skip(&cursor, ord("\n"))
            return cursor.at == cursor.end
        if not skip(&cursor, ord(",")):
            return False
    return False


cdef inline bint take_sized(Cursor *cursor, int length_bytes, Text *text) noexcept:
    cdef const byte *at = cursor.at
    if cursor.end - at < length_bytes:
        return False
    text.at = at + length_bytes
    text.size = get16(at) if length_bytes == 2 else <int32_t>get32(at)
    if not 0 <= text.size <= cursor.end - text.at:
        return False
    cursor.at = text.at + text.size
    return True


cdef bint read_usual_binary(Text text, Header *header) except -1:
    if text.size < 13:
        return False
    header.code, header.fields.count = get16(text.at), 0
    header.opaque, header.flag = <int32_t>get32(text.at + 5), <int32_t>get32(text.at + 9)
    cdef Cursor cursor = Cursor(text.at + 13, text.at + text.size, NULL)
    cdef Text remark, fields
    cdef Property *row
    if not (take_sized(&cursor, 4, &remark) and take_sized(&cursor, 4, &fields)):
        return False
    cursor = Cursor(fields.at, fields.at + fields.size, NULL)
    while cursor.at < cursor.end and header.fields.count < MAX_TABLE_ROWS:
        row = &header.fields.rows[header.fields.count]
        header.fields.count += 1
        if not (take_sized(&cursor, 2, &row.name) and take_sized(&cursor, 4, &row.value)):
            return False
        if not (is_utf8(row.name) and is_utf8(row.value)):
            return False
    return cursor.at == cursor.end


cdef inline int compare_texts(Text one, Text other) noexcept:
    cdef int order = memcmp(one.at, other.at, min(one.size, other.size))
    return order if order else (one.size > other.size) - (one.size < other.size)


cdef bint sort_fields(Table *fields) noexcept:
    """By name, or False if one comes twice."""
    cdef Property row
    cdef int number, place, order
    for number in range(1, fields.count):
        row, place = fields.rows[number], number
        while place:
            order = compare_texts(fields.rows[place - 1].name, row.name)
            if order == 0:
                return False
            if order < 0:
                break
            fields.rows[place] = fields.rows[place - 1]
            place -= 1
        fields.rows[place] = row
    return True


cdef bint is_vouched_for(const Table *sorted_fields, Text body, vouch) except -1:
    cdef Text key = Text(body.at, 0), claimed = key
    cdef Text[MAX_TABLE_ROWS] parts
    cdef const Property *row
    cdef Py_ssize_t size = body.size
    cdef int number, count = 0
    for number in range(sorted_fields.count):
        row = &sorted_fields.rows[number]
        if is_word(row.name, b"Signature"):
            claimed = row.value
        elif not is_word(row.name, b"_UNIQUE_KEY_QUERY"):
            parts[count] = row.value
            count += 1
            size += row.value.size
            if is_word(row.name, b"AccessKey"):
                key = row.value
    cdef bytes covered = copy_of(NULL, size)
    cdef byte *at = <byte *><const char *>covered
    for number in range(count):
        at = put_text(at, parts[number])
    put_text(at, body)
    return vouch(text_of(key.at, key.size), covered, text_of(claimed.at, claimed.size))
