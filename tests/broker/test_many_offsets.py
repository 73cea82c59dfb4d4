"""Saving and copying offsets costs what has changed, and goes in slices."""

import pytest

from tests.support.broker import ROOT, Rig
from tests.support.network import AS_MASTER, AS_SLAVE, Pair
from txrocket.broker.frontends.remoting.admin import large_body
from txrocket.broker.replication import masters_offsets, table_sync
from txrocket.broker.tables import offset_pages, offsets
from txrocket.broker.tables.offset_pages import PAIRS_A_PAGE
from txrocket.broker.tables.topics import Topics
from txrocket.wire import fastjson, names, requests
from txrocket.wire.bodies import ConsumerOffsets, ReadProgress
from txrocket.wire.codes import ResponseCode

COUNT = 10 * PAIRS_A_PAGE
FILE = ROOT / "config/consumerOffset.json"


def with_offsets(**keys):
    rig = Rig(**keys)
    rig.client.send_numbered(9)
    for number in range(COUNT):
        rig.core.offsets.commit(f"group-{number}", ("Orders", 0), 1)
    return rig


def table_of(rig):
    return {pair.key: pair.offsets for pair in rig.core.offsets.pairs()}


def saved(rig):
    return fastjson.decode(rig.disk.read_all(FILE), ConsumerOffsets).offset_table


def spy_on(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.fixture
def encoded(monkeypatch):
    return spy_on(monkeypatch, offset_pages, "encode_entry")


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(offsets, "EXCERPT_BYTES", 3000)
    monkeypatch.setattr(large_body, "MAX_BODY_BYTES", 5000)
    monkeypatch.setattr(masters_offsets, "DECODED_BYTES_A_TURN", 500)
    monkeypatch.setattr(table_sync, "ADOPTION_COST_A_TURN", 100)


def test_saving_one_move_encodes_one_page(encoded):
    rig = with_offsets()
    rig.advance(5)
    encoded.clear()
    rig.client.commit(2, group="group-300")
    rig.advance(5)
    assert len(encoded) == PAIRS_A_PAGE
    assert saved(rig) == table_of(rig)
    assert saved(rig)["Orders@group-300"] == {0: 2}


def test_saving_many_moves_goes_in_slices_and_bears_changes_meanwhile(monkeypatch, encoded):
    monkeypatch.setattr(offsets, "ENCODED_BYTES_A_TURN", 1)
    rig = with_offsets()
    rig.core.offsets.file.save()
    for turn in range(5):
        assert 0 < len(encoded) <= PAIRS_A_PAGE
        encoded.clear()
        rig.core.offsets.forget_group(f"group-{turn}")
        rig.core.offsets.commit(f"new-{turn}", ("Orders", 1), 0)
        rig.step_clock()
    rig.advance(5)
    assert saved(rig) == table_of(rig) == table_of(rig.killed())


def test_the_two_offsets_of_transactions_share_a_page():
    pages = offset_pages.OffsetPages()
    halves = pages.add(names.HALF_TOPIC, "CID_RMQ_SYS_TRANS")
    for number in range(COUNT):
        pages.add("Orders", f"group-{number}")
    decisions = pages.add(names.DECISION_TOPIC, "CID_RMQ_SYS_TRANS")
    assert halves.slot // PAIRS_A_PAGE == decisions.slot // PAIRS_A_PAGE


@pytest.mark.usefixtures("small_limits")
def test_a_slave_copies_more_than_one_answer_holds_and_then_only_changes(monkeypatch):
    pair = Pair(with_offsets(), has_streams=False)
    refusal = pair.master.client.call(requests.GetAllOffsets())
    assert (refusal.code, "in pages" in refusal.remark) == (ResponseCode.SYSTEM_ERROR, True)
    pair.advance(6)
    assert table_of(pair.slave) == table_of(pair.master)

    adoptions = spy_on(monkeypatch, offsets.Offsets, "adopt")
    topic_tables = spy_on(monkeypatch, Topics, "encode")
    pair.master.client.commit(5, group="group-300")
    pair.advance(10)
    assert [len(table) for _, table, *_ in adoptions] == [PAIRS_A_PAGE, 0]
    assert topic_tables == []
    assert table_of(pair.slave) == table_of(pair.master)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("event", ["removal", "commit on the slave", "restart of the master"])
def test_a_slave_gets_back_in_step_after_a(event):
    pair = Pair(with_offsets(), has_streams=False)
    pair.advance(6)
    if event == "removal":
        pair.master.core.offsets.forget_group("group-300")
    elif event == "commit on the slave":
        pair.slave.client.commit(0, group="group-300")
        pair.slave.client.commit(7, group="group-301")
    else:
        pair.master.client.commit(5, group="group-300")
        pair.cut()
        pair.master = pair.master.restarted()
    pair.advance(11)
    assert table_of(pair.slave) == table_of(pair.master)
    assert table_of(pair.master)["Orders@group-301"] == {0: 7 if "slave" in event else 1}


@pytest.mark.usefixtures("small_limits")
def test_a_slave_adopts_in_slices_and_not_beyond_its_term(monkeypatch):
    adopt = offsets.Offsets.adopt

    def end_term_after_a_turn(*given):
        slave.clock.callLater(0, slave.broker.current_term()._follower._tables.stop)
        return adopt(*given)

    monkeypatch.setattr(offsets.Offsets, "adopt", end_term_after_a_turn)
    slave = Rig(**AS_SLAVE)
    Pair(with_offsets(**AS_MASTER), slave, has_streams=False).advance(6)
    assert 0 < len(table_of(slave)) <= 25
    assert slave.core.offsets.are_unknown


@pytest.mark.parametrize(
    ("body", "shape", "count"),
    [
        (b'{"offsetTable":{}}', ConsumerOffsets, 1),
        (
            b'{"offsetTable":{"a@b":{0:1,1:2},"a@c":{},"a@},":{3:4},"b@c":{}}}',
            ConsumerOffsets,
            4,
        ),
        (b'{"offsetTable":{"a@b":{0:1}},"other":{"c@d":{0:1},"e@f":{0:1}}}', ConsumerOffsets, 1),
        (
            b'{"consumeTps":0.0,"offsetTable":{%s}}'
            % b",".join(
                b'{"brokerName":"b","queueId":%d,"topic":"t"}:' % queue
                + b'{"brokerOffset":1,"consumerOffset":0,"lastTimestamp":0}'
                for queue in range(3)
            ),
            ReadProgress,
            3,
        ),
    ],
)
def test_a_table_is_the_same_when_decoded_in_parts(body, shape, count):
    parts = [fastjson.decode(part, shape).offset_table for part in fastjson.cut_table(body, 1)]
    merged = {key: value for part in parts for key, value in part.items()}
    assert (merged, len(parts)) == (fastjson.decode(body, shape).offset_table, count)
