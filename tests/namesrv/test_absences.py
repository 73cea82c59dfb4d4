"""What is remembered of brokers that have gone."""

import pytest

from txrocket.wire.absences import KEPT_MS, MOST_KEPT, Absences
from txrocket.wire.bodies import MissingBroker


@pytest.fixture
def absences():
    absences = Absences()
    for name, broker_id, address in [("a", 0, "a0"), ("a", 1, "a1"), ("b", 0, "b0")]:
        absences.note_departure(MissingBroker("cluster", name, broker_id, address, 1000))
    return absences


def missing(absences, now_ms=1000):
    return [each.address for each in absences.listed(now_ms) if not each.is_forgotten]


@pytest.mark.parametrize(
    ("arrival", "left"),
    [
        (("a", 1, "a0"), ["a1", "b0"]),
        (("a", 1, "moved"), ["a0", "b0"]),
        (("b", 2, "moved"), ["a0", "a1"]),
        (("c", 0, "new"), ["a0", "a1", "b0"]),
    ],
)
def test_an_arrival_ends_one_absence_at_most(absences, arrival, left):
    absences.note_arrival(*arrival)
    assert missing(absences) == left


def test_an_absence_is_forgotten_on_request_or_in_time(absences):
    assert (absences.forget("a"), absences.forget("a"), missing(absences)) == (2, 0, ["b0"])
    assert (missing(absences, KEPT_MS + 999), missing(absences, KEPT_MS + 1000)) == (["b0"], [])


def test_only_the_newest_are_kept(absences):
    for number in range(MOST_KEPT - 1):
        absences.note_departure(MissingBroker("cluster", "c", 0, f"c{number}", 1000))
    assert (len(missing(absences)), missing(absences)[0]) == (MOST_KEPT, "b0")
