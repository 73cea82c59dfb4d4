"""The servers, as processes that are reached through their proxies."""

import shutil

from interop.harness.ports import free_port
from tests.support.live import TXROCKET
from tests.support.server import Server

BACK, FRONT = "127.0.0.1", "127.0.0.2"
PROMOTION_S = 4
BROKER_KEYS = {
    "brokerIP1": FRONT,
    "mappedFileSizeCommitLog": 2**20,
    "maxHashSlotNum": 5000,
    "maxIndexNum": 100_000,
    "slaveTimeout": 500,
    "haSendHeartbeatInterval": 500,
    "haHousekeepingInterval": 2000,
    "registerBrokerTimeoutMills": 1000,
    "promotionReadOnlyTime": PROMOTION_S * 1000,
}


class Node(Server):
    """Without `proxies` it is reached directly."""

    def __init__(self, folder, proxies, plugin, conf=None, **keys):
        super().__init__(folder)
        self._arguments = ["-n", plugin, *(["-c", conf] if conf else [])]
        self.port = free_port(-2, 1)
        self.ports = {self.port, self.port + 1, keys.get("metricsPort", self.port)}
        self.address = f"{FRONT if proxies else BACK}:{self.port}"
        self.keys = {"listenPort": self.port, "bindAddress": BACK, **keys}
        for port in self.ports if proxies else ():
            proxies.add(FRONT, BACK, port)

    def command(self):
        settings = (f"--set={key}={value}" for key, value in self.keys.items())
        return [TXROCKET.with_name("twistd"), *self._arguments, *settings]

    def wipe(self):
        shutil.rmtree(self.folder / "txrocket-data")


class Pair:
    def __init__(self, folder, proxies, name, namesrv):
        self.name = name
        keys = {**BROKER_KEYS, "brokerName": name, "namesrvAddr": namesrv}
        self.slave, self.master = (
            Node(folder / f"{name}-{n}", proxies, "rocket-broker", **keys) for n in (1, 2)
        )
        self.swap_roles()

    def swap_roles(self):
        self.master, self.slave = self.slave, self.master
        self.master.keys |= {"brokerRole": "SYNC_MASTER", "brokerId": 0}
        self.slave.keys |= {"brokerRole": "SLAVE", "brokerId": 1}
