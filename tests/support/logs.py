from contextlib import contextmanager

from twisted.logger import formatEvent, globalLogPublisher


@contextmanager
def no_traceback_logged():
    """A server answers its own bugs with an error code, so they show only in its log."""
    events = []
    globalLogPublisher.addObserver(events.append)
    try:
        yield
    finally:
        globalLogPublisher.removeObserver(events.append)
    for event in events:
        if "log_failure" in event:
            raise AssertionError(event["log_failure"].getTraceback())


@contextmanager
def logged():
    """A list that gathers the text of each log line."""
    lines = []

    def note(event):
        lines.append(formatEvent(event))

    globalLogPublisher.addObserver(note)
    try:
        yield lines
    finally:
        globalLogPublisher.removeObserver(note)
