"""Sends the servers' log to standard error."""

import sys
from functools import partial

from twisted.logger import (
    FileLogObserver,
    LogEvent,
    LogLevel,
    eventAsText,
    formatTime,
    globalLogBeginner,
)


def log_to_stderr(quietly: bool = False) -> None:
    """`quietly` leaves out warnings, for commands that report the same things themselves."""
    observer = FileLogObserver(sys.stderr, partial(_format, quietly))
    globalLogBeginner.beginLoggingTo([observer], redirectStandardIO=False)


def _format(quietly: bool, event: LogEvent) -> str | None:
    level = event.get("log_level", LogLevel.info)
    is_ours = event.get("log_namespace", "").startswith("txrocket")
    if level < (LogLevel.info if is_ours else LogLevel.warn):
        return None
    if quietly and level == LogLevel.warn:
        return None
    text = eventAsText(event, includeTimestamp=False, includeSystem=False)
    return f"{formatTime(event['log_time'], '%H:%M:%S')} {level.name:5} {text}\n"
