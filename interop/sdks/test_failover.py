"""Running producers and consumers, while an elected set changes its master.

With `-s` the test prints each SDK's longest wait between two successful sends.
"""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pytest

from interop.harness.ports import LOOPBACK, free_port
from interop.harness.waiting import wait_until
from interop.sdks import accounts
from interop.sdks.clients import TIMEOUT_S, side_by_side
from interop.sdks.cluster import QUICK_CHECKS, Cluster
from interop.sdks.drivers import SdkError
from interop.sdks.shop import let_acks_be_noted, open_shop
from tests.live.cluster.elected_set import ElectedSet
from tests.support.acl import write_rules
from txrocket import Credentials

pytestmark = pytest.mark.txrocket_only("Apache's brokers do not elect through etcd")

# Java and Python learn of the new master when they ask for routes, which they do every 30 s.
# A dead master that comes back would pass their calls on, so here it stays dead.
MOST_GAP_S = 50
# Late enough for a transaction to be still open at the kill.
CHECKS = {**QUICK_CHECKS, "transactionTimeOut": 3000, "transactionCheckMax": 999}


@dataclass
class Sends:
    succeeded_at_s: list[float] = field(default_factory=list)
    failures: int = 0

    @property
    def longest_gap_s(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.succeeded_at_s))


def sends_during(change, shops):
    """Each shop sends 50 a second, from before `change` until it has 10 successes after it."""
    books = {shop: Sends() for shop in shops}
    is_over = threading.Event()

    def send_steadily(shop):
        while not is_over.wait(0.02):
            if shop.try_to_add_to_backlog():
                books[shop].succeeded_at_s.append(time.monotonic())
            else:
                books[shop].failures += 1

    def wait_for_successes():
        for shop, sends in books.items():
            wanted = len(sends.succeeded_at_s) + 10
            what = f"sends by {shop.sdk.language}"
            wait_until(lambda s=sends, n=wanted: len(s.succeeded_at_s) >= n, what, TIMEOUT_S)

    with ThreadPoolExecutor() as threads:
        senders = [threads.submit(send_steadily, shop) for shop in shops]
        try:
            wait_for_successes()
            change()
            wait_for_successes()
        finally:
            is_over.set()
    for sender, (shop, sends) in zip(senders, books.items(), strict=True):
        sender.result()
        gap = f"a gap of {sends.longest_gap_s:.2f} s and {sends.failures} failed sends"
        print(f"{change.__name__}, {shop.sdk.language}: {gap}")
    return list(books.values())


@contextmanager
def elected_set(folder, credentials=None):
    write_rules(folder, accounts.PLAIN_ACL)
    with ElectedSet(folder, credentials=credentials, **CHECKS) as members:
        for member in members.members:
            member.keys["grpcServerPort"] = free_port()
        yield members.start()
        assert members.tracebacks() == 0


def open_shops(sdks_of, members, is_guarded):
    master = members.master()
    places = [f"{LOOPBACK}:{each.keys['grpcServerPort']}" for each in (*members.replicas(), master)]
    cluster = Cluster(";".join(places), members.namesrv, [master.address], is_guarded=is_guarded)
    sdks = sdks_of(cluster)
    for sdk in sdks:
        if sdk.language == "node":  # It takes one address only, and learns the rest from routes.
            sdk.cluster = replace(cluster, endpoints=places[0])
    return side_by_side(open_shop, sdks)


def test_signing_clients_carry_on_when_the_master_dies(tmp_path, sdks_of):
    def carry_on(shop):
        if shop.sdk.language == "node":
            shop.commit(transactions[shop])
        else:  # These end a transaction at the address where it began, so the checker has to.
            with pytest.raises(SdkError, match="UNAVAILABLE"):
                shop.commit(transactions[shop])
            shop.promised.add(transactions[shop])
        shop.send_each_type()
        shop.wait_for_consumers_to_recover()

    with elected_set(tmp_path, Credentials(*accounts.ADMIN)) as members:
        shops, master = open_shops(sdks_of, members, is_guarded=True), members.master()
        let_acks_be_noted()
        transactions = {
            shop: shop.begin() if shop.sdk.language == "node" else shop.begin(verdict="COMMIT")
            for shop in shops
        }
        sends = sends_during(master.kill, shops)
        side_by_side(carry_on, shops)
    assert max(each.longest_gap_s for each in sends) < MOST_GAP_S


def test_a_switchover_fails_no_send(tmp_path, sdks_of):
    def carry_on(shop):
        shop.commit(transactions[shop])
        shop.send_each_type()
        shop.wait_for_consumers()

    with elected_set(tmp_path) as members:
        shops, master = open_shops(sdks_of, members, is_guarded=False), members.master()
        transactions = {shop: shop.begin() for shop in shops}
        sends = sends_during(members.switch_over, shops)
        assert members.master() is not master
        side_by_side(carry_on, shops)
    assert [each.failures for each in sends] == [0, 0, 0]
