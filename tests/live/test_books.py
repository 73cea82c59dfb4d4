"""The judges of the elected fault run and of the failover benchmark can find fault."""

import pytest

from benchmarks.failover import Sample, sample
from tests.live.cluster.books import Books, judge
from tests.live.cluster.steady import OK, Delivery, Send

SENDS = [Send(0, 1, OK), Send(1, 2, OK), Send(2, 5, "Timeout"), Send(5, 6, OK), Send(6, 7, OK)]


@pytest.mark.parametrize(
    ("numbers_and_times", "books"),
    [
        ([(0, 1), (1, 2), (3, 6), (4, 7)], Books(4, 0, 0, 0, 0)),
        ([(0, 1), (1, 2), (3, 6), (2, 6), (4, 7)], Books(5, 0, 0, 0, 0)),
        ([(0, 1), (1, 2), (4, 7)], Books(3, 0, 1, 0, 0)),
        ([(0, 1), (1, 2), (4, 7), (3, 7)], Books(4, 0, 0, 1, 0)),
        ([(0, 1), (1, 2), (1, 20), (3, 36), (4, 37)], Books(5, 1, 0, 0, 30)),
    ],
    ids=["sound", "unacknowledged", "lost", "out of order", "repeated and late"],
)
def test_a_groups_books(numbers_and_times, books):
    deliveries = [Delivery(0, "shop", *each) for each in numbers_and_times]
    assert judge({"shop": SENDS}, deliveries) == books


def test_a_gap_runs_from_the_last_receipt_before_a_fault():
    assert sample(SENDS, began_s=2.5, ended_s=6.1) == Sample(gap_s=4, failed_sends=1)
    assert sample(SENDS, began_s=6.5, ended_s=7.1) == Sample(gap_s=1, failed_sends=0)
