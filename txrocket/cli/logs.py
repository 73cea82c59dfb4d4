"""Sends the servers' log to standard error."""

import sys
from functools import partial
from typing import Any

from twisted.logger import (
    FilteringLogObserver,
    LogEvent,
    LogLevel,
    PredicateResult,
    eventAsText,
    formatTime,
    globalLogBeginner,
)

from txrocket.hosting.logs import file_observer
from txrocket.settings.server import ServerConfig


def log_to_stderr(quietly: bool = False, config: ServerConfig | None = None) -> None:
    """`quietly` leaves out warnings, for commands that report the same things themselves."""
    observer = file_observer(sys.stderr, config or ServerConfig(), _as_text)
    wanted: Any = partial(_is_wanted, quietly)
    filtered = FilteringLogObserver(observer, [wanted])
    globalLogBeginner.beginLoggingTo([filtered], redirectStandardIO=False)


def _is_wanted(quietly: bool, event: LogEvent) -> object:
    level = event.get("log_level", LogLevel.info)
    is_ours = event.get("log_namespace", "").startswith("txrocket")
    if (level < LogLevel.warn and not is_ours) or (quietly and level == LogLevel.warn):
        return PredicateResult.no
    return PredicateResult.maybe


def _as_text(event: LogEvent) -> str:
    level = event.get("log_level", LogLevel.info)
    text = eventAsText(event, includeTimestamp=False, includeSystem=False)
    return f"{formatTime(event['log_time'], '%H:%M:%S')} {level.name:5} {text}\n"
