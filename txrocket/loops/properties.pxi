# Properties, as a dict or as a table that points into their text.

from txrocket.wire.properties import CLUSTER, KEYS, TAGS, UNIQ_KEY, WAIT
from txrocket.wire.records import encode_properties

cdef enum:
    MAX_PROPERTIES_BYTES = 32767
    MAX_TABLE_ROWS = 64  # as each new name is compared with all before it

cdef struct Property:
    Text name, value

cdef struct Table:
    int count
    Property[MAX_TABLE_ROWS] rows


cdef str name_of(Text name):
    """The usual names are shared, and so need neither memory nor hashing."""
    if is_word(name, b"TAGS"):
        return TAGS
    if is_word(name, b"KEYS"):
        return KEYS
    if is_word(name, b"WAIT"):
        return WAIT
    if is_word(name, b"UNIQ_KEY"):
        return UNIQ_KEY
    if is_word(name, b"CLUSTER"):
        return CLUSTER
    return text_of(name.at, name.size)


cdef inline bint take_property(Text *rest, Property *taken) noexcept:
    """The next that has a name and a value, if there is one."""
    cdef const byte *start
    cdef const byte *stop
    cdef const byte *middle
    while rest.size > 0:
        start = rest.at
        stop = <const byte *>memchr(start, 2, rest.size)
        if stop == NULL:
            stop = start + rest.size
        rest[0] = Text(stop + 1, rest.size - (stop + 1 - start))
        middle = <const byte *>memchr(start, 1, stop - start)
        if middle != NULL and start < middle < stop - 1:
            taken.name = Text(start, middle - start)
            taken.value = Text(middle + 1, stop - middle - 1)
            return True
    return False


cdef inline Py_ssize_t put_property(byte *room, Py_ssize_t used, Text name, Text value) noexcept:
    """With a separator after it. Returns the bytes then used, or -1 if they would be too many."""
    if used + name.size + 1 + value.size > MAX_PROPERTIES_BYTES:
        return -1
    memcpy(room + used, name.at, name.size)
    used += name.size + 1
    memcpy(room + used, value.at, value.size)
    room[used - 1], room[used + value.size] = 1, 2
    return used + value.size + 1


cdef dict read_properties(Text text):
    cdef dict properties = {}
    cdef Property taken
    while take_property(&text, &taken):
        properties[name_of(taken.name)] = text_of(taken.value.at, taken.value.size)
    return properties


cdef bytes write_properties(dict properties):
    """Those that are too long or hold a NUL are left to Python, which knows what to do."""
    cdef byte[MAX_PROPERTIES_BYTES + 1] room
    cdef Py_ssize_t used = 0
    for name, value in properties.items():
        used = put_property(room, used, utf8_of(name), utf8_of(value))
        if used < 0:
            return encode_properties(properties)
    if memchr(room, 0, used):
        return encode_properties(properties)
    return copy_of(room, max(used - 1, 0))


cdef bint set_row(Table *table, Text name, Text value) noexcept:
    """As a dict would, or False if the table is full."""
    cdef int row = 0
    while row < table.count and not is_same(table.rows[row].name, name):
        row += 1
    if row == MAX_TABLE_ROWS:
        return False
    table.rows[row] = Property(name, value)
    table.count = max(table.count, row + 1)
    return True


cdef enum Reading:
    USUAL
    UNUSUAL
    TOO_MANY


cdef Reading read_rows(Table *table, Text text, frozenset unusual_names) except? TOO_MANY:
    cdef Property taken
    while take_property(&text, &taken):
        if name_of(taken.name) in unusual_names:
            return UNUSUAL
        if not set_row(table, taken.name, taken.value):
            return TOO_MANY
    return USUAL


cdef inline Text value_in(const Table *table, const char *name) noexcept:
    cdef int row
    for row in range(table.count):
        if is_word(table.rows[row].name, name):
            return table.rows[row].value
    return Text(NULL, 0)


cdef Text value_of(dict properties, str name) except *:
    value = properties.get(name)
    return Text(NULL, 0) if value is None else utf8_of(value)
