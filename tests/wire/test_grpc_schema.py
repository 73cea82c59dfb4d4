"""Our declarations beside those that Apache's Python SDK was generated from."""

import importlib
from enum import IntEnum

import pytest

from txrocket.wire import grpc_codes
from txrocket.wire.grpc_schema import FIELDS, messages, ms_of, set_ms


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # its import opens a log there
        return importlib.import_module("rocketmq.grpc_protocol.service_pb2").DESCRIPTOR.pool


def shape(field):
    kind = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.type
    inner = field.message_type.name if field.message_type else None
    inner = "Time" if inner in ("Duration", "Timestamp") else inner
    return field.name, field.number, kind, inner, field.is_repeated, field.has_presence


@pytest.mark.parametrize("name", sorted(FIELDS.keys() - {"Time"}))
def test_each_field_is_as_the_sdk_has_it(theirs, name):
    their_fields = theirs.FindMessageTypeByName(f"apache.rocketmq.v2.{name}").fields_by_name
    for field in getattr(messages, name).DESCRIPTOR.fields:
        assert shape(field) == shape(their_fields[field.name])


@pytest.mark.parametrize("name", ["Duration", "Timestamp"])
def test_time_stands_for_both_of_googles(theirs, name):
    their_fields = theirs.FindMessageTypeByName(f"google.protobuf.{name}").fields
    assert list(map(shape, messages.Time.DESCRIPTOR.fields)) == list(map(shape, their_fields))


def test_each_number_is_as_the_sdk_has_it(theirs):
    enums = [kind for kind in IntEnum.__subclasses__() if kind.__module__ == grpc_codes.__name__]
    assert len(enums) > 10
    for kind in set(enums) - {grpc_codes.GrpcStatus}:
        values = theirs.FindEnumTypeByName(f"apache.rocketmq.v2.{kind.__name__}").values_by_name
        assert {each.name: values[each.name].number for each in kind} == kind.__members__


def test_fields_that_we_leave_out_survive_an_echo():
    data = b"\x08\x01" + b"\x3a\x02\x08\x06"  # a client type, and a user agent
    assert messages.Settings.FromString(data).SerializeToString() == data


@pytest.mark.parametrize("ms", [0, 1, 999, 1000, 1_798_512_311_283])
def test_milliseconds(ms):
    set_ms(time := messages.Time(), ms)
    assert ms_of(time) == ms
