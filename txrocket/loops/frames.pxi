# From a connection's bytes to its frames.


cdef inline Text bytes_from(bytes data, Py_ssize_t start) except *:
    if not 0 <= start <= len(data):
        raise IndexError(start)
    return Text(<const byte *>data + start, len(data) - start)


cdef inline bint begins_with(Text text, const char *word) noexcept:
    return text.size >= <Py_ssize_t>strlen(word) and not memcmp(text.at, word, strlen(word))


cdef inline bint is_send_code(int64_t code) noexcept:
    return code == SEND_V2 or code == SEND or code == SEND_BATCH


cdef bint begins_as_send(Text rest) noexcept:
    if rest.size < 10:
        return False
    if rest.at[4] == 1:
        return is_send_code(get16(rest.at + 8))
    cdef Text header = Text(rest.at + 8, rest.size - 8)
    return (
        begins_with(header, b'{"code":310,')
        or begins_with(header, b'{"code":10,')
        or begins_with(header, b'{"code":320,')
    )


def is_send(bytes data not None, Py_ssize_t start):
    return begins_as_send(bytes_from(data, start))


cdef inline bint is_sound_prefix(const byte *frame) noexcept:
    cdef Py_ssize_t length = get32(frame), header_length = get32(frame + 4) & 0xFFFFFF
    if header_length > MAX_HEADER_BYTES or frame[4] > 1:
        return False
    return header_length + 4 <= length <= MAX_FRAME_BYTES - 4


cdef object binary_command(Text text):
    cdef Header header
    cdef Property *row
    cdef int number
    if not read_usual_binary(text, &header) or get32(text.at + 13) or text.at[2] >= len(LANGUAGES):
        return read_binary_header(copy_of(text.at, text.size))  # for a remark too
    fields = {}
    for number in range(header.fields.count):
        row = &header.fields.rows[number]
        fields[text_of(row.name.at, row.name.size)] = text_of(row.value.at, row.value.size)
    version, language = get16(text.at + 3), LANGUAGES[text.at[2]]
    return Command(
        header.code, fields, b"", None, header.opaque, header.flag, version, language, True
    )


def cut_frames(
    bytes data not None, list commands not None, Py_ssize_t start=0, bint until_send=False
):
    cdef Text rest = bytes_from(data, start)
    cdef Py_ssize_t header_length, size
    while rest.size >= 8:
        if not is_sound_prefix(rest.at):
            raise bad_prefix(get32(rest.at), get32(rest.at + 4))
        size, header_length = 4 + get32(rest.at), get32(rest.at + 4) & 0xFFFFFF
        if size > rest.size:
            break
        if rest.at[4]:
            command = binary_command(Text(rest.at + 8, header_length))
        else:
            header = copy_of(rest.at + 8, header_length)
            try:
                command = read_json_header(header)
            except (msgspec.MsgspecError, ValueError, RecursionError):
                command = read_loose_json_header(header)
            command.binary = False
        command.body = copy_of(rest.at + 8 + header_length, size - 8 - header_length)
        commands.append(command)
        rest = Text(rest.at + size, rest.size - size)
        if until_send and begins_as_send(rest):
            break
    return len(data) - rest.size
