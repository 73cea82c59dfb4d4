import pytest
from twisted.internet.error import ConnectionRefusedError
from twisted.python.failure import Failure

from tests.support.broker import Rig
from tests.support.name_server import FakeNameServer, attempts
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode


def refuse(rig, host):
    attempts(rig, host)[-1].clientConnectionFailed(None, Failure(ConnectionRefusedError()))


@pytest.mark.parametrize("compressed", ["false", "true"])
def test_every_name_server_hears_at_the_start_on_each_change_and_every_30_s(compressed):
    rig = Rig(namesrvAddr="one:1;two:2", compressedRegister=compressed)
    servers = [FakeNameServer(rig, host) for host in ("one", "two")]
    first = [server.take_table() for server in servers]
    assert all("TBW102" in table.topics for table in first)

    rig.client.send(topic="New")
    for server in servers:
        change = server.take_table()
        assert list(change.topics) == ["New"]
        assert change.data_version != first[0].data_version

    rig.advance(29)
    assert servers[0].take() == []
    rig.advance(1)
    assert all({"New", "TBW102"} <= set(server.take_table().topics) for server in servers)


def test_creating_a_topic_waits_for_working_name_servers_but_not_for_ever():
    rig = Rig(namesrvAddr="one:1;dead:2")
    refuse(rig, "dead")
    server = FakeNameServer(rig, "one")
    server.take()
    creating = rig.client.begin(requests.UpdateTopic("Quick", 1, 1))
    assert rig.client.reply(creating) is None
    server.take()
    assert rig.client.reply(creating).code == ResponseCode.SUCCESS

    creating = rig.client.begin(requests.UpdateTopic("Slow", 1, 1))
    rig.advance(1)
    assert rig.client.reply(creating).code == ResponseCode.SUCCESS


def test_the_broker_serves_and_keeps_trying_while_its_name_server_is_down(log):
    rig = Rig(namesrvAddr="one:1")
    for _ in range(10):
        tried = len(attempts(rig, "one"))
        refuse(rig, "one")
        rig.advance(4)
        assert len(attempts(rig, "one")) == tried + 1
    rig.client.send()
    assert "Orders" in FakeNameServer(rig, "one").take_table().topics
    assert len(log.lines("warn")) == 1


@pytest.mark.parametrize("how", ["restarts", "hangs"])
def test_a_name_server_gets_every_topic_again_soon_after_it(how):
    rig = Rig(namesrvAddr="one:1")
    server = FakeNameServer(rig, "one")
    server.take()
    if how == "restarts":
        server.transport.loseConnection()
    rig.client.send(topic="New")
    rig.advance(0.25 if how == "restarts" else 7)
    assert {"New", "TBW102"} <= set(FakeNameServer(rig, "one").take_table().topics)


def test_the_brokers_permission_narrows_what_is_registered():
    rig = Rig(namesrvAddr="one:1", brokerPermission=4)
    table = FakeNameServer(rig, "one").take_table()
    assert {topic.perm for topic in table.topics.values()} == {4}


def test_the_name_servers_list_of_ordered_topics_is_taken_over():
    rig = Rig(namesrvAddr="one:1")
    rig.client.send()
    FakeNameServer(rig, "one").take(b'{"table":{"Orders":"broker-a:4"}}')
    assert rig.core.topics.by_name["Orders"].order


def test_a_stopping_broker_unregisters():
    rig = Rig(namesrvAddr="one:1")
    server = FakeNameServer(rig, "one")
    server.take()
    stopping = rig.broker.registrar.stop()
    stopping.send(None)
    assert [command.code for command in server.take()] == [104]
