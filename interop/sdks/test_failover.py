"""Running producers and consumers, while an elected set changes its master.

With `-s` the test prints each SDK's longest wait between two successful sends.
"""

import functools
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pytest

from interop.harness.waiting import wait_until
from interop.sdks.clients import TIMEOUT_S, side_by_side
from interop.sdks.elected_set import ElectedSet
from interop.sdks.shop import let_acks_be_noted, open_shop

pytestmark = pytest.mark.txrocket_only("Apache's brokers do not elect in this way")

# Java and Python learn of the new master when they ask for routes, which they do every 30 s.
MOST_GAP_S = 50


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


def open_shops(sdks_of, members):
    sdks = sdks_of(cluster := members.cluster())
    for sdk in sdks:
        if sdk.language == "node":  # It takes one address only, and learns the rest from routes.
            sdk.cluster = replace(cluster, endpoints=cluster.endpoints.split(";")[0])
    return side_by_side(open_shop, sdks)


def go_through(change, members, shops):
    """Every consumer then has every message, with a transaction that was open throughout."""
    master, open_transactions = members.master(), {shop: shop.begin() for shop in shops}
    sends = sends_during(change, shops)
    assert members.master() != master

    def carry_on(shop):
        shop.commit(open_transactions[shop])
        shop.send_each_type()
        shop.wait_for_consumers()

    side_by_side(carry_on, shops)
    return sends


def test_signing_clients_carry_on_after_the_master_is_killed(lab, kind, sdks_of):
    members = lab.start("txrocket-up", functools.partial(ElectedSet, kind, is_guarded=True))
    shops = open_shops(sdks_of, members)
    let_acks_be_noted()
    sends = go_through(members.kill_master, members, shops)
    assert max(each.longest_gap_s for each in sends) < MOST_GAP_S


def test_a_switchover_fails_no_send(lab, kind, sdks_of):
    members = lab.start("txrocket-up", functools.partial(ElectedSet, kind, is_guarded=False))
    sends = go_through(members.switch_over, members, open_shops(sdks_of, members))
    assert [each.failures for each in sends] == [0, 0, 0]
