"""Brokers that elect their master, with their etcd, name servers and HAProxy, as real processes."""

from contextlib import ExitStack, suppress

from interop.harness.ports import free_port
from tests.live.cluster.haproxy import EXAMPLES, HaProxy
from tests.live.cluster.nodes import BACK, FRONT, Node
from tests.live.cluster.proxy import Proxies
from tests.support.etcd import Etcd
from tests.support.live import LiveClient, wait_until
from txrocket import RocketError, Tls, blocking
from txrocket.wire import fastjson
from txrocket.wire.codes import ResponseCode
from txrocket.wire.replica_status import ReplicaStatus
from txrocket.wire.requests import GetReplicaStatus, HandOver

TOPIC = "Orders"
QUEUES = 4


class ElectedSet(ExitStack):
    """Its members run on the example's conf with `keys` on top, and with no timing changed.

    With `partitions`, all that reaches a server passes through `proxies`. `credentials` turn
    access control on, and with an `authority` the servers are asked over TLS.
    """

    def __init__(
        self,
        folder,
        size=3,
        etcd_size=1,
        name_servers=1,
        partitions=False,
        haproxy=False,
        credentials=None,
        authority=None,
        **keys,
    ):
        super().__init__()
        self._credentials, self._authority = credentials, authority
        self.proxies = proxies = Proxies() if partitions else None
        host = FRONT if partitions else BACK
        if proxies:
            self.callback(proxies.close)
        self.etcd = Etcd(folder, etcd_size, host)
        for node in self.etcd.nodes:
            self._open_ports(node)
        self.name_servers = [
            Node(folder / f"namesrv-{n + 1}", proxies, "rocket-namesrv")
            for n in range(name_servers)
        ]
        self.namesrv = ";".join(node.address for node in self.name_servers)
        self.haproxy = HaProxy(folder / "haproxy") if haproxy else None
        keys = {
            "brokerIP1": host,
            "namesrvAddr": self.namesrv,
            "etcdEndpoints": self.etcd.endpoints,
            "masterAddress": self.haproxy.address if haproxy else "",
            "storePathRootDir": "txrocket-data",
            "rocketmqHome": folder,
            "aclEnable": "true" if credentials else "false",
            "mappedFileSizeCommitLog": 2**22,
            "maxHashSlotNum": 5000,
            "maxIndexNum": 100_000,
            **keys,
        }
        conf = EXAMPLES / "broker-member.conf"
        self.members = [
            Node(folder / f"member-{n}", proxies, "rocket-broker", conf, **keys, metricsPort=port)
            for n, port in enumerate((free_port() for _ in range(size)), 1)
        ]
        self.servers = [*self.etcd.nodes, *self.name_servers, *self.members]
        if self.haproxy:
            self.haproxy.configure(self.members)
            self.servers.append(self.haproxy)
        for server in self.servers:
            self.callback(server.kill)

    def launch(self, *absent):
        """Start all servers but those."""
        servers = [server for server in self.servers if server not in absent]
        for server in servers:
            server.launch()
        for server in servers:
            server.wait_until_listening()

    def start(self):
        self.launch()
        self.wait_until_whole()
        self.create_topic()
        return self

    def create_topic(self):
        def is_routed(admin):
            with suppress(RocketError):
                admin.create_topic(TOPIC, QUEUES)
                return len(admin.queues(TOPIC)) == QUEUES

        tls = self._authority and Tls(ca_file=self._authority)
        for node in self.name_servers:
            with blocking.Admin(node.address, credentials=self._credentials, tls=tls) as admin:
                wait_until(lambda a=admin: is_routed(a))

    def kill(self, server):
        for port in server.ports if self.proxies else ():
            self.proxies.remove(port)
        server.kill()

    def revive(self, server):
        """After `kill`."""
        self._open_ports(server)
        server.start()

    def _open_ports(self, server):
        for port in server.ports if self.proxies else ():
            self.proxies.add(FRONT, BACK, port)

    def _ask(self, member, request):
        with LiveClient(f"{BACK}:{member.port}", self._credentials, self._authority) as client:
            return client.call(request)

    def status(self, member):
        """Not for a member that is paused."""
        reply = self._ask(member, GetReplicaStatus())
        assert reply.code == ResponseCode.SUCCESS, reply.remark
        return fastjson.decode(reply.body, ReplicaStatus)

    def _statuses(self):
        return {member: self.status(member) for member in self.members if member.is_running}

    def master(self):
        serving = []

        def is_one_serving():
            serving[:] = [member for member, its in self._statuses().items() if its.is_serving]
            return len(serving) == 1

        wait_until(is_one_serving)
        return serving[0]

    def replicas(self):
        master = self.master()
        return [member for member in self.members if member is not master]

    def wait_until_whole(self):
        """Until one member serves, and all are in sync and could take its place."""

        def is_whole():
            for member in self.members:
                assert member.is_running, member.log
            statuses = self._statuses().values()
            return (
                sum(each.is_serving for each in statuses) == 1
                and len({(each.epoch, each.swap_count) for each in statuses}) == 1
                and all(each.is_in_sync and each.can_stand for each in statuses)
                and not any(each.complaint or each.elector_complaint for each in statuses)
            )

        wait_until(is_whole)

    def switch_over(self):
        reply = self._ask(self.master(), HandOver())
        assert reply.code == ResponseCode.SUCCESS, reply.remark

    def restart_in_turn(self, **stopping):
        """As for an upgrade, but always the master first, which makes the most hand-overs."""
        waiting = list(self.members)
        while waiting:
            master = self.master()
            waiting.remove(member := master if master in waiting else waiting[0])
            member.stop(**stopping)
            member.start()
            self.wait_until_whole()

    def tracebacks(self):
        return sum(node.log.count("Traceback") for node in (*self.name_servers, *self.members))
