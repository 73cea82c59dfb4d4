import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from txrocket.wire import fastjson
from txrocket.wire.bodies import DataVersion, HeartbeatData, MessageQueue, TopicConfig, TopicTable
from txrocket.wire.errors import Malformed
from txrocket.wire.registration import MAX_INFLATED_BYTES, decode_registration, encode_registration

# Text that looks like the dialect's own syntax must stay text.
TRICKY = st.text('{}:,"\\ 01a€', max_size=10)
NUMBERS = st.integers(-(2**63), 2**63 - 1)


@given(st.dictionaries(TRICKY, st.dictionaries(NUMBERS, TRICKY, max_size=3), max_size=3))
def test_integer_keys_round_trip_bare_and_quoted(table):
    for encode in (fastjson.encode, fastjson.encode_bare):
        assert fastjson.decode(encode(table), dict[str, dict[int, str]]) == table


@given(
    st.dictionaries(st.builds(MessageQueue, TRICKY, st.integers(0, 9), TRICKY), NUMBERS, max_size=3)
)
def test_queue_keys_round_trip(table):
    read = fastjson.decode(fastjson.encode_bare(table), dict[str, int])
    assert {fastjson.decode(key.encode(), MessageQueue): at for key, at in read.items()} == table


def test_a_file_as_apache_prints_it_is_read():
    text = b'{\n\t"offsetTable":{\n\t\t"a@g":{0:11,1 : 3\n\t\t}\n\t}\n}'
    assert fastjson.decode(text, dict) == {"offsetTable": {"a@g": {"0": 11, "1": 3}}}


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\0" * 50,
        b"{0:",
        b'{"a":"\xff"}',
        b"{0:" * 5000,
        b"{{{}:1}:1}",
        b'{0:"' + b'\\"' * 9999,
    ],
)
def test_what_is_not_json_is_refused(text):
    with pytest.raises(Malformed):
        fastjson.decode(text, dict)


def test_a_go_heartbeat_is_read_exactly():
    text = (
        b'{"clientID":"go","producerDataSet":null,"consumerDataSet":[{"groupName":"g",'
        b'"subscriptionDataSet":[{"topic":"t","subString":"a","codeSet":["97"],'
        b'"subVersion":1798198305264123457}]}]}'
    )
    (consumer,) = fastjson.decode(text, HeartbeatData).consumer_data_set
    assert consumer.subscription_data_set[0].sub_version == 1798198305264123457


@pytest.mark.parametrize("compressed", [False, True])
def test_registrations_round_trip(compressed):
    table = TopicTable({"a": TopicConfig("a", 1, 2, 4), "b": TopicConfig("b")}, DataVersion(3, 4))
    assert decode_registration(encode_registration(table, compressed), compressed).table == table


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"not zlib",
        lambda: encode_registration(TopicTable({}), True)[:-6],
        lambda: zlib.compress(b"\0\0\0\2{}\x7f\xff\xff\xff"),
        lambda: zlib.compress(bytes(MAX_INFLATED_BYTES + 1), 1),
    ],
)
def test_a_bad_compressed_registration_is_refused(make):
    with pytest.raises(Malformed):
        decode_registration(make(), compressed=True)
