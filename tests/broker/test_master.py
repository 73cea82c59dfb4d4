"""A master, with a slave played by hand."""

import pytest
from twisted.internet.address import IPv4Address

from tests.support.broker import Rig, log_offset, send_request
from tests.support.network import Socket
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode
from txrocket.wire.replication import REPORT, ChunkDecoder


class Slave:
    def __init__(self, rig, start=0):
        self._rig = rig
        self.socket = Socket(
            rig.broker.roles.port.buildProtocol(IPv4Address("TCP", "127.0.0.1", 2))
        )
        self.report(start)

    def report(self, log_end):
        for byte in REPORT.pack(log_end):
            self.socket.protocol.dataReceived(bytes([byte]))
        self._rig.settle()

    def chunks(self):
        return ChunkDecoder().feed(self.socket.take())


@pytest.fixture
def rig():
    return Rig(brokerRole="SYNC_MASTER")


def end_of(rig):
    return rig.core.store.lookup.committed_end


def begin_send(rig, body=b"hello"):
    opaque = rig.client.begin(send_request(), body)
    rig.settle()
    return lambda: getattr(rig.client.reply(opaque), "code", None)


def test_without_a_slave_a_send_is_stored_and_says_so_at_once(rig):
    assert begin_send(rig)() == 11
    assert rig.client.bodies() == [b"hello"]


def test_a_send_waits_until_one_slave_has_all_of_it(rig):
    Slave(rig)
    slave, status = Slave(rig), begin_send(rig)
    slave.report(end_of(rig) - 1)
    assert status() is None
    slave.report(end_of(rig))
    assert status() == 0


def test_a_slave_that_is_late_or_far_behind_is_named_in_the_status():
    rig = Rig(brokerRole="SYNC_MASTER", haSlaveFallbehindMax=1000)
    Slave(rig)
    status = begin_send(rig)
    rig.advance(2.9)
    assert status() is None
    rig.advance(0.1)
    assert status() == 12
    assert begin_send(rig, bytes(1000))() == 11


def test_a_report_counts_only_for_bytes_sent_on_its_connection(rig, log):
    honest, status = Slave(rig), begin_send(rig)
    ahead, level = Slave(rig, end_of(rig) + 1), Slave(rig, end_of(rig))
    level.report(end_of(rig))
    assert (status(), ahead.socket.connected, level.socket.connected) == (None, False, True)
    honest.report(end_of(rig) + 1)
    assert (status(), honest.socket.connected) == (None, False)
    assert "start it again with an empty store" in log.lines("warn")[-3]


def test_a_retry_is_answered_once_a_slave_has_it(rig):
    slave = Slave(rig)
    opaque = rig.client.begin(send_request(), b"hello")
    rig.settle()
    slave.report(end_of(rig))
    back = rig.client.begin(requests.SendBack(log_offset(rig.client.reply(opaque)), "billing"))
    assert rig.client.reply(back) is None
    slave.report(end_of(rig))
    assert rig.client.reply(back).code == ResponseCode.SUCCESS


def test_only_what_is_synced_goes_out(rig):
    slave = Slave(rig)
    rig.machine.syncer.is_held = True
    begin_send(rig)
    assert slave.chunks() == []
    rig.machine.syncer.is_held = False
    rig.settle()
    assert [(at, len(data)) for at, data in slave.chunks()] == [(0, end_of(rig))]


def test_an_empty_slave_gets_the_whole_retained_log_in_chunks_that_keep_to_a_file():
    rig = Rig(haTransferBatchSize=5000)
    rig.expire_old_files()
    rig.client.send_numbered(10, size=20_000)
    position = rig.log_start
    assert position > 0
    for at, data in Slave(rig).chunks():
        assert (at, at // 65536) == (position, (at + len(data) - 1) // 65536)
        assert 0 < len(data) <= 5000
        position += len(data)
    assert position == end_of(rig)
    assert not Slave(rig, rig.log_start - 1).socket.connected


def test_a_slave_that_does_not_read_is_sent_no_more():
    rig = Rig()
    slave = Slave(rig)
    slave.socket.producer.pauseProducing()
    rig.client.send()
    assert slave.chunks() == []
    slave.socket.producer.resumeProducing()
    assert len(slave.chunks()) == 1


def test_an_idle_slave_gets_heartbeats_and_a_silent_one_is_dropped(rig):
    slave = Slave(rig)
    rig.advance(20)
    assert slave.chunks() == [(0, b"")] * 4
    rig.advance(5)
    assert not slave.socket.connected


def test_only_listed_addresses_may_replicate():
    slaves = Rig(haAllowedAddresses="10.0.0.0/8").broker.roles.port
    assert slaves.buildProtocol(IPv4Address("TCP", "10.1.2.3", 2))
    assert not slaves.buildProtocol(IPv4Address("TCP", "127.0.0.1", 2))


@pytest.mark.parametrize(
    ("keys", "suggested"),
    [
        ({"accessMessageInMemoryMaxRatio": 0}, "0"),
        ({"slaveReadEnable": "true"}, "0"),
        ({"slaveReadEnable": "true", "accessMessageInMemoryMaxRatio": 0}, "2"),
    ],
)
def test_a_slow_reader_is_sent_to_its_groups_slave(keys, suggested):
    client = Rig(**keys).client
    group = GroupConfig("billing", which_broker_when_consume_slowly=2)
    client.ok(requests.UpdateGroup(), fastjson.encode(group))
    client.send()
    assert client.pull().fields["suggestWhichBrokerId"] == suggested
    assert client.pull(offset=1).fields["suggestWhichBrokerId"] == "0"
