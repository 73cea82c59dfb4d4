from twisted.internet.task import Clock
from twisted.logger import Logger, formatEvent

from txrocket.runtime.repeated_warnings import LINES_A_PERIOD, PERIOD_S, RepeatedWarnings


def new_warnings():
    clock, lines = Clock(), []
    log = Logger(observer=lambda event: lines.append(formatEvent(event)))
    return clock, lines, RepeatedWarnings(clock, log)


def test_flood_is_counted_and_hides_no_other_kind():
    clock, lines, warnings = new_warnings()
    for number in range(LINES_A_PERIOD + 500):
        warnings.warn("Lost {number}", number=number)
    warnings.warn("Another")
    assert lines == [*(f"Lost {number}" for number in range(LINES_A_PERIOD)), "Another"]
    clock.advance(PERIOD_S)
    warnings.warn("Lost {number}", number=0)
    assert lines[LINES_A_PERIOD + 1 :] == [
        f"500 more warnings of one kind were counted. The last: Lost {LINES_A_PERIOD + 499}",
        "Lost 0",
    ]


def test_occasional_warnings_are_all_logged():
    clock, lines, warnings = new_warnings()
    for _ in range(100):
        warnings.warn("Lost")
        clock.advance(PERIOD_S / LINES_A_PERIOD)
    assert lines == ["Lost"] * 100


def test_flush_logs_the_count_and_leaves_no_call():
    clock, lines, warnings = new_warnings()
    for _ in range(LINES_A_PERIOD + 2):
        warnings.warn("Lost")
    warnings.flush()
    assert lines[-1].startswith("2 more")
    assert not clock.getDelayedCalls()
