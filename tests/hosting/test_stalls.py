import gc
import threading

from twisted.internet.task import Clock
from twisted.logger import Logger

from txrocket.hosting.monitor import LongestStall
from txrocket.hosting.watchdog import BEAT_S, Stalls, place_of
from txrocket.runtime.repeated_warnings import RepeatedWarnings


class Process:
    def __init__(self):
        self.clock, self.cpu, self.looks = Clock(), Clock(), 0
        warnings = RepeatedWarnings(self.clock, Logger())
        self.stalls = Stalls(warnings, self._place, self.clock.seconds, self.cpu.seconds)

    def _place(self):
        self.looks += 1
        return "slow_work"

    def sleep(self, seconds):
        """The watching thread has one look at the end."""
        self.clock.advance(seconds)
        self.stalls.look()


def test_a_healthy_reactor_is_not_looked_at(log):
    process = Process()
    for _ in range(100):
        process.sleep(BEAT_S)
        process.stalls.beat()
    assert (process.looks, log.lines("warn")) == (0, [])


def test_a_blocking_call_is_named(log):
    process = Process()
    for _ in range(11):
        process.sleep(BEAT_S)
    process.stalls.beat()
    assert log.lines("warn") == [
        "No client was served for 1.00 s, with 0.00 s of CPU, in slow_work"
    ]


def test_work_that_kept_the_other_thread_out_is_named(log):
    process = Process()
    process.cpu.advance(2)
    process.sleep(2)
    process.stalls.beat()
    assert "slow_work" in log.lines("warn")[0]


def test_a_stopped_process_says_nothing(log):
    process = Process()
    for seconds in (0.4, 30):
        process.sleep(seconds)
        process.stalls.beat()
    assert log.lines("warn") == []


def test_a_place_lists_the_innermost_calls():
    place = place_of(threading.get_ident())
    assert " from test_a_place_lists_the_innermost_calls (hosting/test_stalls.py:" in place


def test_the_longest_stall_is_forgotten_after_five_minutes():
    longest, seen = LongestStall(), []
    for now_s, length_s in [(0, 0.1), (1, 2), (100, 0.5), (300, 0), (302, 0), (401, 0)]:
        longest.observe(now_s, length_s)
        seen.append(longest.seconds)
    assert seen == [0.1, 2, 2, 2, 0.5, 0]


def test_the_test_kit_leaves_its_process_alone(rocketmq):
    assert "watchdog" not in {thread.name for thread in threading.enumerate()}
    assert gc.get_threshold()[2] < 1000
