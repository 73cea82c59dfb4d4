"""Sends the servers' log to standard error."""

import sys

from twisted.logger import (
    FileLogObserver,
    LogEvent,
    LogLevel,
    eventAsText,
    formatTime,
    globalLogBeginner,
)


def log_to_stderr() -> None:
    observer = FileLogObserver(sys.stderr, _format)
    globalLogBeginner.beginLoggingTo([observer], redirectStandardIO=False)


def _format(event: LogEvent) -> str | None:
    level = event.get("log_level", LogLevel.info)
    is_ours = event.get("log_namespace", "").startswith("txrocket")
    if level < (LogLevel.info if is_ours else LogLevel.warn):
        return None
    text = eventAsText(event, includeTimestamp=False, includeSystem=False)
    return f"{formatTime(event['log_time'], '%H:%M:%S')} {level.name:5} {text}\n"
