"""The members of one replica set, a name server and a client, with all that can befall them."""

from random import Random

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from tests.support.broker import ROOT, Operations, broker_config
from tests.support.disk import SimulatedDisk
from tests.support.world.etcd import Etcd, ModelElector
from tests.support.world.hosts import Network, Process, TimedWorker
from txrocket.broker.broker import Broker
from txrocket.broker.frontends.remoting.front_end import RemotingFrontEnd
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.server import NameServer
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.runtime.machine import Machine
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import pack_host
from txrocket.wire.bodies import Route
from txrocket.wire.signing import sign

CLIENT_IP = "10.0.0.200"
NAME_SERVER_IP = "10.0.0.101"


def _machine(process, disk):
    workers = (TimedWorker(process) for _ in range(4))
    return Machine(process, disk, *workers, random=process.network.random)


class Member:
    """One host and its disk, through any number of processes."""

    def __init__(self, world, ip, keys):
        self._world, self.ip, self.keys = world, ip, keys
        self.address = f"{ip}:10911"
        self.disk = SimulatedDisk()
        self.broker = self.process = None
        self.client = Client(world, self.address)

    def __repr__(self):
        return self.ip

    def start(self, is_elected=True, **keys):
        world = self._world
        if half_open := world.pool.open_connection(self.address):
            half_open.abort()
        self.process = process = Process(world.network, self.ip)
        keys = {"brokerIP1": self.ip, "namesrvAddr": f"{NAME_SERVER_IP}:9876"} | self.keys | keys
        keys |= {"etcdEndpoints": "http://etcd:2379"} if is_elected else {}
        elector = ModelElector(world.etcd, process) if is_elected else None
        self.broker = Broker(_machine(process, self.disk), broker_config(**keys), process, elector)
        self.last_broker = self.broker
        store_host = pack_host(self.ip, 10911)
        self.front_end = RemotingFrontEnd(self.broker, lambda _: store_host)
        dispatcher = self.front_end.dispatcher()
        process.listen(lambda: Connection(dispatcher, process, 0))
        self.broker.start()
        return self

    @property
    def is_up(self):
        return self.broker is not None

    @property
    def is_running(self):
        return self.is_up and self.process.missed is None

    @property
    def core(self):
        return self.broker.core

    @property
    def member_id(self):
        return self.last_broker.roles.status().member_id

    def status(self):
        return self.broker.roles.status()

    def _end(self, disk, silently=False):
        self.process.die(silently)
        self.broker, self.disk = None, disk

    def kill(self):
        self._end(self.disk.after_kill())

    def cut_power(self):
        self._end(self.disk.after_power_cut(self._world.random), silently=True)

    def wipe(self):
        self._end(SimulatedDisk())

    async def stop_in_order(self, retires=True):
        """As after SIGTERM, without the wait for producers."""
        broker = self.broker
        if retires:
            await broker.roles.retire()
        await broker.registrar.stop()
        await broker.stop()
        if self.broker is broker:
            self.kill()

    def stop(self, retires=True):
        self._world.wait(self.stop_in_order(retires))

    async def terminate(self):
        """As after SIGTERM, with the wait for producers."""
        forwarder = self.front_end.forwarder
        await forwarder.step_down()
        await forwarder.stop()
        await self.stop_in_order(retires=False)

    def pause(self):
        self.process.pause()

    def resume(self):
        self.process.resume()

    def log(self):
        folder = ROOT / "commitlog"
        return {name: self.disk.read_all(folder / name) for name in self.disk.names(folder)}

    def tables(self):
        core = self.core
        offsets = {pair.key: pair.offsets for pair in core.offsets.pairs() if pair.offsets}
        return core.topics.by_name, core.groups.by_name, offsets, core.lock_table.owners


class Client(Operations):
    def __init__(self, world, address, credentials=None):
        self._world, self._address, self._credentials = world, address, credentials

    async def ask(self, request, body=b"", timeout_s=10):
        """The response, whatever its code. Raises Unanswered."""
        connection = await self._world.pool.connect(self._address)
        command = sign(request.command(body), self._credentials)
        return await connection.request(command, timeout_s)

    def begin(self, request, body=b""):
        """A list that will hold the response, or the Failure."""
        outcomes = []
        Deferred.fromCoroutine(self.ask(request, body, 60)).addBoth(outcomes.append)
        return outcomes

    def call(self, request, body=b""):
        return self._world.wait(self.ask(request, body))


class World:
    """The members are made but not started. `keys` are for the conf of each."""

    def __init__(self, size=3, seed=0, **keys):
        self.random = Random(seed)
        self.network = Network(self.random)
        self.advance = self.network.advance
        self.etcd = Etcd(self.network)
        self.clients = Process(self.network, CLIENT_IP)
        self.pool = ConnectionPool(self.clients, Handlers())
        self.members = [Member(self, f"10.0.0.{n}", keys) for n in range(1, size + 1)]
        process = Process(self.network, NAME_SERVER_IP)
        config = NameServerConfig(kv_path=ROOT / "kv.json")
        dispatcher = NameServer(process, config, _machine(process, SimulatedDisk())).dispatcher
        process.listen(lambda: Connection(dispatcher, process, 0))
        self.name_server = Client(self, f"{NAME_SERVER_IP}:9876")

    def start(self):
        """Returns once all are in sync."""
        for member in self.members:
            member.start()
        self.settle()
        return self

    def wait(self, coroutine, timeout_s=60):
        outcomes = []
        Deferred.fromCoroutine(coroutine).addBoth(outcomes.append)
        assert self.advance(timeout_s, until=lambda: outcomes), "it is still waiting"
        if isinstance(outcomes[0], Failure):
            outcomes[0].raiseException()
        return outcomes[0]

    def serving(self):
        """The master that takes sends in etcd's epoch, if there is one."""
        masters = [m for m in self.members if m.is_running and m.broker.roles.is_serving]
        epoch = masters and self.etcd.value and self.etcd.value.epoch
        return next((m for m in masters if m.broker.current_term().epoch == epoch), None)

    def wait_until(self, is_done, timeout_s):
        """It is asked less often than `advance` asks, as it may be costly."""
        return any(is_done() or self.advance(0.05) for _ in range(int(timeout_s * 20)))

    def master(self, timeout_s=15):
        assert self.wait_until(self.serving, timeout_s), self.complaints()
        return self.serving()

    def replicas(self):
        master = self.master()
        return [member for member in self.members if member is not master]

    def is_settled(self):
        if not (master := self.serving()):
            return False
        end, in_sync = master.core.store.lookup.written_end, self.etcd.value.in_sync
        statuses = (member.status() for member in self.members if member.is_running)
        return all(
            s.can_stand and s.member_id in in_sync and s.committed_end == s.log_end == end
            for s in statuses
        )

    def settle(self, timeout_s=30):
        """Until a master serves, and each running member is in sync and has committed all."""
        assert self.wait_until(self.is_settled, timeout_s), self.complaints()

    def complaints(self):
        return {member: member.status().complaint for member in self.members if member.is_up}

    def routed(self, topic="Orders"):
        """The address of each broker id."""
        reply = self.name_server.ok(requests.GetRoute(topic))
        return fastjson.decode(reply.body, Route).broker_datas[0].broker_addrs

    def hand_over(self, successor):
        self.master().client.ok(requests.HandOver(successor.address))
        self.settle()
