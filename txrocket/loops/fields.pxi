# Reads the fields of a struct where they lie. Looking each up by name took a tenth of a send.

cimport cython
from cpython.object cimport PyObject, PyTypeObject, Py_TYPE

from types import MemberDescriptorType

from txrocket.wire.records import Record

cdef extern from "structmember.h":
    ctypedef struct PyMemberDef:
        Py_ssize_t offset

    ctypedef struct PyMemberDescrObject:
        PyMemberDef *d_member


@cython.final
cdef class Field:
    cdef object kind
    cdef str name
    cdef Py_ssize_t offset

    def __cinit__(self, kind, str name):
        descriptor = getattr(kind, name)
        self.name = name
        if type(descriptor) is MemberDescriptorType:
            self.kind, self.offset = kind, (<PyMemberDescrObject *>descriptor).d_member.offset

    cdef inline object of(self, object struct):
        cdef PyObject *value = NULL
        if Py_TYPE(struct) == <PyTypeObject *>self.kind:
            value = (<PyObject **>(<char *><PyObject *>struct + self.offset))[0]
        return <object>value if value != NULL else getattr(struct, self.name)


cdef Field TOPIC = Field(Record, "topic")
cdef Field QUEUE_ID = Field(Record, "queue_id")
cdef Field BODY = Field(Record, "body")
cdef Field PROPERTIES = Field(Record, "properties")
cdef Field FLAG = Field(Record, "flag")
cdef Field SYS_FLAG = Field(Record, "sys_flag")
cdef Field BORN_TIMESTAMP_MS = Field(Record, "born_timestamp_ms")
cdef Field BORN_HOST = Field(Record, "born_host")
cdef Field STORE_HOST = Field(Record, "store_host")
cdef Field RECONSUME_TIMES = Field(Record, "reconsume_times")
cdef Field PREPARED_LOG_OFFSET = Field(Record, "prepared_log_offset")
cdef Field QUEUE_OFFSET = Field(Record, "queue_offset")
cdef Field LOG_OFFSET = Field(Record, "log_offset")
cdef Field STORE_TIMESTAMP_MS = Field(Record, "store_timestamp_ms")
