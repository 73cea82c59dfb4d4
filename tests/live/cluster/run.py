"""The faults, one after another, and the verdict."""

import time
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random

from tests.live.cluster.nodes import Node, Pair
from tests.live.cluster.proxy import Proxies
from tests.live.cluster.traffic import TOPIC, Traffic
from tests.support.live import wait_until
from txrocket import blocking

LONGEST_FAULT_S = 5
FAULTS = [
    *(
        f"{how} {whom}"
        for how in ("kill", "pause", "partition")
        for whom in ("master", "slave", "namesrv")
    ),
    "wipe master",
]


class Run(ExitStack):
    def __init__(self, folder, seed, longest_fault_s):
        super().__init__()
        self._folder, self.random, self._longest_s = folder, Random(seed), longest_fault_s
        self.faults = Counter()

    def start(self):
        self._proxies = Proxies()
        self.callback(self._proxies.close)
        self._namesrvs = [
            Node(self._folder / f"namesrv-{n}", self._proxies, "rocket-namesrv") for n in (1, 2)
        ]
        namesrv = ";".join(node.address for node in self._namesrvs)
        self._pairs = [Pair(self._folder, self._proxies, f"broker-{n}", namesrv) for n in "ab"]
        self._nodes = [*self._namesrvs, *(n for p in self._pairs for n in (p.master, p.slave))]
        for node in self._nodes:
            self.callback(node.kill)
            node.launch()
        for node in self._nodes:
            node.wait_until_listening()
        self._wait_for_name_servers()
        with blocking.Admin(namesrv) as admin:
            admin.create_topic(TOPIC, 2)
            self.traffic = Traffic(namesrv, admin.queues(TOPIC))
        self.callback(self.traffic.stop)
        self._wait_until_whole()

    def _wait_for_name_servers(self):
        wanted = [{0: pair.master.address, 1: pair.slave.address} for pair in self._pairs]
        for node in self._namesrvs:
            with blocking.Admin(node.address) as admin:
                wait_until(lambda a=admin: [broker.addresses for broker in a.brokers()] == wanted)

    def _wait_until_whole(self):
        """Two faults of one pair at once may lose messages, and that is no part of the promise."""
        self._wait_for_name_servers()
        for name in (pair.name for pair in self._pairs):
            enough = self.traffic.acknowledged_by(name) + 50
            wait_until(lambda n=name, e=enough: self.traffic.acknowledged_by(n) >= e)

    def inflict(self, fault):
        how, whom = fault.split()
        pair, seconds = self.random.choice(self._pairs), self.random.uniform(0.3, self._longest_s)
        node = self.random.choice(self._namesrvs) if whom == "namesrv" else getattr(pair, whom)
        if how == "kill":
            node.kill()
            time.sleep(seconds)
            node.start()
        elif how == "pause":
            node.pause()
            time.sleep(seconds)
            node.resume()
        elif how == "partition":
            self._proxies.cut |= node.ports
            time.sleep(seconds)
            self._proxies.cut.clear()
        else:
            self._lose_master(pair, seconds)
        self.faults[fault] += 1
        self._wait_until_whole()

    def _lose_master(self, pair, seconds):
        # Replication is cut first, so that consumers get ahead of the slave.
        self._proxies.cut.add(pair.master.port + 1)
        time.sleep(seconds)
        pair.master.kill()
        pair.master.wipe()
        pair.slave.kill()
        self._proxies.cut.clear()
        pair.swap_roles()
        pair.master.start()
        pair.slave.start()

    def verdict(self):
        traffic = self.traffic
        traffic.stop_sending()
        with suppress(AssertionError):
            wait_until(lambda: not traffic.missing())
        return {
            "sends": dict(traffic.outcomes),
            "deliveries": sum(map(len, traffic.consumed.values())),
            "duplicates": traffic.duplicates(),
            "longest replay": traffic.longest_replay(),
            "lost": traffic.missing(),
            "queues out of order": traffic.queues_out_of_order(),
            "tracebacks": sum(node.log.count("Traceback") for node in self._nodes),
        }


def has_passed(verdict):
    return not (verdict["lost"] or verdict["queues out of order"] or verdict["tracebacks"])
