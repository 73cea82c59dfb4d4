"""The servers, as processes that are reached only through their proxies."""

import shutil
import signal
import socket
import subprocess

from interop.harness.ports import free_port
from tests.support.live import TXROCKET, wait_until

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


class Node:
    def __init__(self, folder, proxies, plugin, **keys):
        self.folder, self._plugin = folder, plugin
        self.port = free_port(-2, 1)
        self.ports = {self.port, self.port + 1}
        self.address = f"{FRONT}:{self.port}"
        self.keys = {"listenPort": self.port, "bindAddress": BACK, **keys}
        self._process = None
        folder.mkdir()
        for port in self.ports:
            proxies.add(FRONT, BACK, port)

    def launch(self):
        command = [TXROCKET.with_name("twistd"), "-n", self._plugin]
        command += [f"--set={key}={value}" for key, value in self.keys.items()]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def wait_until_listening(self):
        def is_listening():
            assert self._process.poll() is None, self.log
            with socket.socket() as probe:
                return probe.connect_ex((BACK, self.port)) == 0

        wait_until(is_listening)

    def start(self):
        self.launch()
        self.wait_until_listening()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def wipe(self):
        shutil.rmtree(self.folder / "txrocket-data")

    @property
    def log(self):
        return (self.folder / "log").read_text()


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
