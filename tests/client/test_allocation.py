import pytest

from txrocket.client import allocate_averagely, allocate_in_circle


def shares(allocate, members, queues):
    return [list(allocate(me, members, range(queues))) for me in members]


def test_the_two_ways():
    assert shares(allocate_averagely, "abc", 8) == [[0, 1, 2], [3, 4, 5], [6, 7]]
    assert shares(allocate_in_circle, "abc", 8) == [[0, 3, 6], [1, 4, 7], [2, 5]]


@pytest.mark.parametrize("allocate", [allocate_averagely, allocate_in_circle])
def test_no_queue_is_shared_or_left_out(allocate):
    for members in range(1, 9):
        for queues in range(20):
            given = [n for share in shares(allocate, "abcdefgh"[:members], queues) for n in share]
            assert sorted(given) == list(range(queues))
