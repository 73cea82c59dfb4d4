"""What `txrocket up` does differently, on real loopback sockets."""

import pytest
import pytest_twisted
from twisted.internet import reactor

from tests.support.broker import log_offset, pull_request, send_request
from txrocket._errors import Refusal
from txrocket.loops import loops
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.runtime.disk import DiskUsage, OsDisk
from txrocket.settings.sources import read_assignment
from txrocket.standalone import Standalone, configure
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import split_address, unpack_host
from txrocket.wire.bodies import ClusterInfo, Route
from txrocket.wire.codes import ResponseCode


class Session:
    def __init__(self, data):
        self._data = data
        self.pool = ConnectionPool(reactor, Handlers())
        self.servers = None

    async def start(self, *assignments, advertised_port=None):
        configs = configure(self._data, 0, 0, [read_assignment(text) for text in assignments])
        self.servers = Standalone(reactor, *configs, advertised_port)
        await self.servers.start()
        _, self.port = split_address(self.servers.namesrv_address)
        _, self.broker_port = split_address(self.servers.broker_addresses["broker-a"])

    async def call(self, address, request, body=b""):
        return await self.pool.call(address, request.command(body), timeout_s=60)

    async def broker_for(self, topic, through="127.0.0.1", **fields):
        reply = await self.call(f"{through}:{self.port}", requests.GetRoute(topic, **fields))
        return fastjson.decode(reply.body, Route).broker_datas[0].broker_addrs[0]


@pytest_twisted.async_yield_fixture()
async def up(tmp_path):
    session = Session(tmp_path)
    yield session
    await session.pool.close()
    await session.servers.stop()


@pytest_twisted.ensureDeferred
async def test_a_consumer_may_start_before_its_topic_exists(up):
    await up.start()
    broker = await up.broker_for("New")
    held = (await up.pool.connect(broker)).request(pull_request("New", hold_s=60).command(), 60)
    await up.call(broker, send_request("New"), b"first")
    assert [record.body for record in loops.decode_records((await held).body)] == [b"first"]


@pytest_twisted.ensureDeferred
async def test_some_look_ups_create_nothing(up):
    await up.start()
    for topic in ("%RETRY%g", "%DLQ%g", "RMQ_SYS_TRACE_TOPIC", "rmq_sys_x", "not a name"):
        with pytest.raises(Refusal, match="No topic route"):
            await up.broker_for(topic)
    with pytest.raises(Refusal, match="No topic route"):
        await up.broker_for("ByOurTools", only_existing=True)


@pytest_twisted.ensureDeferred
async def test_auto_creation_can_be_switched_off(up):
    await up.start("autoCreateTopicEnable=false")
    with pytest.raises(Refusal, match="No topic route"):
        await up.broker_for("New")


@pytest_twisted.ensureDeferred
async def test_each_client_is_given_the_address_on_its_own_side(up):
    await up.start("bindAddress=127.0.0.1,127.0.0.2")
    for ip in ("127.0.0.1", "127.0.0.2"):
        broker = await up.broker_for("Orders", through=ip)
        assert broker == f"{ip}:{up.broker_port}"
        receipt = await up.call(broker, send_request(), b"hello")
        viewed = await up.call(broker, requests.ViewMessage(log_offset(receipt)))
        assert unpack_host(loops.decode_records(viewed.body)[0].store_host) == (ip, up.broker_port)
        info = await up.call(f"{ip}:{up.port}", requests.GetClusterInfo())
        brokers = fastjson.decode(info.body, ClusterInfo).broker_addr_table
        assert brokers["broker-a"].broker_addrs == {0: broker}


@pytest_twisted.ensureDeferred
async def test_an_advertised_address_is_given_to_everyone(up):
    await up.start("bindAddress=127.0.0.1", "brokerIP1=127.0.0.9", advertised_port=20911)
    assert await up.broker_for("Orders") == "127.0.0.9:20911"
    receipt = await up.call(up.servers.broker_addresses["broker-a"], send_request())
    assert unpack_host(bytes.fromhex(receipt.fields["msgId"][:16])) == ("127.0.0.9", 20911)


@pytest_twisted.ensureDeferred
async def test_a_large_disk_that_is_91_percent_full_still_takes_sends(up, monkeypatch):
    monkeypatch.setattr(OsDisk, "usage", lambda *_: DiskUsage(2000 * 10**9, 200 * 10**9))
    await up.start()
    assert (
        await up.call(await up.broker_for("Orders"), send_request())
    ).code == ResponseCode.SUCCESS


@pytest_twisted.ensureDeferred
async def test_the_vip_port_serves_all_but_pulls(up):
    await up.start()
    vip = f"127.0.0.1:{up.broker_port - 2}"
    await up.call(vip, send_request())
    with pytest.raises(Refusal) as refusal:
        await up.call(vip, pull_request())
    assert refusal.value.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED


def test_each_key_goes_to_the_server_that_knows_it(tmp_path):
    entries = [read_assignment(text) for text in ("orderMessageEnable=true", "listenPort=7000")]
    namesrv, (broker,) = configure(tmp_path, 1, 5, entries)
    assert (namesrv.order_enabled, namesrv.port, broker.port) == (True, 1, 7000)
    assert namesrv.warnings == broker.warnings == []
