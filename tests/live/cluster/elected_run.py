"""The faults of an elected set, one after another, and the verdict. No operator acts."""

import time
from collections import Counter
from contextlib import ExitStack
from random import Random

from tests.live.cluster.books import close_books
from tests.live.cluster.elected_set import QUEUES, ElectedSet
from tests.live.cluster.steady import Clients

MOST_DUPLICATES = 0.02
LONGEST_UNREAD_S = 25
LONGEST_FAULT_S = 10  # a lease is 3 s
CONSUMERS = 2
JAVA_GROUPS = {"java5": "5.3.3", "java4": "4.9.7"}
# When a connection closes, 4.9.7 waits out the 30 s of each open pull, whatever the broker does.
# So how long it leaves a queue unread is shown, but not judged.
SLOW_GROUP = "java4"

# "isolate" leaves the master its clients and name servers, and "unlease" its replicas too.
FAULTS = [
    *(
        f"{how} {whom}"
        for how in ("kill", "pause", "partition")
        for whom in ("master", "replica", "etcd-leader", "etcd-follower")
    ),
    "wipe master",
    "wipe replica",
    "isolate master",
    "unlease master",
    "kill namesrv",
    "kill master+etcd-leader",
]


class Run(ExitStack):
    """Routes give HAProxy as the master, as the Java client would keep a dead one for 30 s."""

    def __init__(self, folder, seed, longest_fault_s):
        super().__init__()
        self._folder, self.random = folder, Random(seed)
        self._longest_s = longest_fault_s
        self.faults = Counter()

    def start(self, java_groups=tuple(JAVA_GROUPS)):
        self._set = self.enter_context(
            ElectedSet(self._folder, etcd_size=3, name_servers=2, partitions=True, haproxy=True)
        )
        self._set.start()
        self._first_epoch = self._epoch()
        self._clients = clients = self.enter_context(Clients(self._folder, self._set.namesrv, 0.03))
        for _ in range(CONSUMERS):
            for group in java_groups:
                clients.java_reader(group, JAVA_GROUPS[group])
            clients.our_reader("ours")
        for number in range(QUEUES):
            clients.java_sender(f"java-{number}", is_ordered=True)
            clients.our_sender(f"ours-{number}", is_ordered=True)
        clients.wait_for_receipts()

    def _epoch(self):
        return self._set.status(self._set.master()).epoch

    def _choose(self, whom):
        members, etcd = self._set, self._set.etcd
        choices = {
            "master": lambda: [members.master()],
            "replica": members.replicas,
            "namesrv": lambda: members.name_servers,
            "etcd-leader": lambda: [etcd.leader()],
            "etcd-follower": lambda: sorted(
                set(etcd.nodes) - {etcd.leader()}, key=etcd.nodes.index
            ),
        }
        return self.random.choice(choices[whom]())

    def inflict(self, fault, seconds=None):
        how, whom = fault.split()
        members, seconds = self._set, seconds or self.random.uniform(0.3, self._longest_s)
        servers = [self._choose(each) for each in whom.split("+")]
        if how in ("kill", "wipe"):
            self._kill(servers, seconds, wipes=how == "wipe")
        elif how == "pause":
            servers[0].pause()
            time.sleep(seconds)
            servers[0].resume()
        else:
            etcd = members.etcd.nodes
            others = {"partition": None, "isolate": [*etcd, *members.members], "unlease": etcd}
            members.proxies.separate(servers[0], others[how])
            time.sleep(seconds)
            members.proxies.heal()
        self.faults[fault] += 1
        # Two members' disks lost at once may lose messages, and that is no part of the promise.
        members.etcd.wait_until_whole()
        members.wait_until_whole()
        self._clients.wait_for_receipts()

    def _kill(self, servers, seconds, wipes):
        for server in servers:
            self._set.kill(server)
            if wipes:
                server.wipe()
        time.sleep(seconds)
        for server in servers:
            self._set.revive(server)

    def verdict(self):
        books, senders = close_books(self._clients), self._clients.senders
        verdict = {"elections": self._epoch() - self._first_epoch}
        for client in ("ours", "java"):
            sends = (s for each in senders if each.name.startswith(client) for s in each.sends())
            verdict[f"sends of {client}"] = dict(Counter(s.outcome.split(":")[0] for s in sends))
        return verdict | {
            "deliveries": {group: each.deliveries for group, each in books.items()},
            "duplicates, %": {
                group: round(100 * each.duplicates / max(each.deliveries, 1), 2)
                for group, each in books.items()
            },
            "longest unread, s": {group: each.longest_unread_s for group, each in books.items()},
            "lost": sum(each.lost for each in books.values()),
            "out of order": sum(each.out_of_order for each in books.values()),
            "tracebacks": self._set.tracebacks(),
        }


def has_passed(verdict):
    unread_s = [s for group, s in verdict["longest unread, s"].items() if group != SLOW_GROUP]
    return (
        not (verdict["lost"] or verdict["out of order"] or verdict["tracebacks"])
        and max(verdict["duplicates, %"].values()) < 100 * MOST_DUPLICATES
        and max(unread_s) < LONGEST_UNREAD_S
    )
