import subprocess
import sys

import pytest
from twisted.internet.task import Clock

from txrocket.hosting.collector import (
    CHEAP_BLOCKS,
    CHEAP_INTERVAL_S,
    PATIENCE_S,
    URGENT_BLOCKS,
    Collector,
)

LARGE = 10 * CHEAP_BLOCKS


class FakeHeap:
    def __init__(self):
        self.live = self.garbage = self.collections = 0
        self.size = 100
        self.clock = Clock()
        Collector(self.clock, self).checker.start()

    def blocks(self):
        return self.live + self.garbage

    def peak_size(self):
        return self.size

    def collect(self):
        self.garbage = 0
        self.collections += 1

    def run(self, seconds):
        self.clock.pump([1] * seconds)
        return self.collections


@pytest.fixture
def heap():
    return FakeHeap()


def test_small_heap_is_collected_often(heap):
    assert heap.run(3 * CHEAP_INTERVAL_S) == 3
    heap.garbage = CHEAP_BLOCKS // 2
    assert heap.run(1) == 4


def test_burst_is_not_collected_until_it_is_over(heap):
    heap.live = LARGE
    assert heap.run(PATIENCE_S - 1) == 0
    heap.live = 0
    assert heap.run(1) == 1


def test_short_burst_is_followed_by_one_collection(heap):
    heap.live = LARGE
    heap.run(1)
    heap.live = 0
    assert heap.run(5) == 1


def test_large_heap_is_collected_once_for_each_doubling(heap):
    heap.live = LARGE
    assert heap.run(10 * PATIENCE_S) == 1
    heap.garbage = LARGE
    assert heap.run(10 * PATIENCE_S) == 2
    heap.size *= 2
    assert heap.run(10 * PATIENCE_S) == 3


def test_fast_garbage_is_bounded(heap):
    for _ in range(100):
        heap.garbage += LARGE
        heap.run(1)
        assert heap.garbage < URGENT_BLOCKS


def test_interpreter_starts_no_full_collection_of_its_own():
    program = """
import gc
from twisted.internet.task import Clock
from txrocket.hosting.tuning import tune_server_process
tune_server_process(Clock())
before = gc.get_stats()[2]["collections"]
kept = [[] for _ in range(1_500_000)]
assert gc.get_stats()[2]["collections"] == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
