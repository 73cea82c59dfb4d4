"""Our clients and a whole replica set, on fake time."""

from twisted.python.failure import Failure

from tests.support.world.etcd import ETCD_IP
from tests.support.world.replica_set import CLIENT_IP, NAME_SERVER_IP, World
from txrocket import Message
from txrocket.wire import requests

NAMESRV = f"{NAME_SERVER_IP}:9876"
PROXY_IP = "10.0.0.50"
QUEUES = 4


class Scene(World):
    """With `proxy_lag_s`, routes give an address that leads to the master after that long."""

    def __init__(self, seed=0, proxy_lag_s=None, **keys):
        keys |= {} if proxy_lag_s is None else {"masterAddress": f"{PROXY_IP}:10911"}
        super().__init__(seed=seed, **{"minInSyncReplicas": 2} | keys)
        self.start().master().client.create_topic(reads=QUEUES)
        self.settle()
        if proxy_lag_s is not None:
            self._check_health(proxy_lag_s)
            self.advance(proxy_lag_s + 0.1)
        self.outcomes = []  # of each send: its number, when it ended, and how
        self.sent = 0
        self._is_sending = False

    def _check_health(self, lag_s):
        listeners = self.network.listeners
        if master := self.serving():
            self.clients.callLater(lag_s, listeners.update, {PROXY_IP: listeners[master.ip]})
        self.clients.callLater(0.1, self._check_health, lag_s)

    def result(self, deferred, timeout_s=60):
        async def wait():
            return await deferred

        return self.wait(wait(), timeout_s)

    def run(self, kind, *arguments, **options):
        client = kind(NAMESRV, *arguments, reactor=self.clients, **options)
        self.result(client.start())
        return client

    def keep_sending(self, producer, gap_s=0.04):
        """Without waiting for answers, so that many are in flight at a fault."""

        def send():
            if self._is_sending:
                number, self.sent = self.sent, self.sent + 1
                sent = producer.send(Message("Orders", str(number)), order_key=number % QUEUES)
                sent.addBoth(lambda how: self.outcomes.append((number, self.network.now_s, how)))
                self.clients.callLater(gap_s, send)

        self._is_sending = True
        send()
        self.advance(1)

    def stop_sending(self):
        self._is_sending = False
        assert self.advance(15, until=lambda: len(self.outcomes) == self.sent)

    def failures(self):
        return [how.value for _, _, how in self.outcomes if isinstance(how, Failure)]

    def strike(self, fault):
        master = self.master()
        if fault == "partition":
            others = (member.ip for member in self.replicas())
            self.network.cut(master.ip, CLIENT_IP, NAME_SERVER_IP, ETCD_IP, *others)
        elif fault == "switchover":
            master.client.ok(requests.HandOver())
        else:
            {"kill": master.kill, "pause": master.pause, "power cut": master.cut_power}[fault]()
        return master

    def stored(self):
        client = self.master().client
        return [[int(body) for body in client.bodies(queue=queue)] for queue in range(QUEUES)]
