"""The Java client and ours, while an elected set changes its master."""

import pytest

from tests.live.cluster import elected_run
from tests.live.cluster.books import close_books
from tests.live.cluster.elected_set import ElectedSet
from tests.live.cluster.steady import Clients

pytestmark = pytest.mark.txrocket_only("Apache's brokers do not elect through etcd")


def test_a_switchover_and_a_rolling_restart_fail_no_send(tmp_path):
    """A short route poll and a second signal save each master its wait of over 30 s.
    `benchmarks.failover` does the same with stock settings.
    """
    with ElectedSet(tmp_path) as members, Clients(tmp_path, members.namesrv) as clients:
        members.start()
        for is_ordered in (False, True):  # Java makes only one attempt at an ordered send
            clients.our_sender(f"ours-{is_ordered}", is_ordered)
            clients.java_sender(f"java-{is_ordered}", is_ordered, pollNameServerInterval=1000)
        clients.our_reader("billing")
        clients.wait_for_receipts()
        first = members.master()
        members.switch_over()
        assert members.master() is not first
        clients.wait_for_receipts()
        members.restart_in_turn(second_signal_s=3)
        clients.wait_for_receipts()

        assert close_books(clients)["billing"].lost == 0
        assert [failure for sender in clients.senders for failure in sender.failures()] == []
        assert members.tracebacks() == 0


def test_an_elected_set_loses_nothing_through_a_short_run_of_faults(tmp_path):
    with elected_run.Run(tmp_path, seed=0, longest_fault_s=1) as run:
        run.start()
        for fault in ("kill master", "partition etcd-leader", "wipe master"):
            run.inflict(fault)
        run.inflict("isolate master", seconds=5)
        verdict = run.verdict()
    assert elected_run.has_passed(verdict), str(verdict)
    assert verdict["elections"] >= 2
