"""The level and the form of a server's log."""

import json
from collections.abc import Callable
from datetime import datetime, timezone
from typing import IO

from twisted.logger import (
    FileLogObserver,
    FilteringLogObserver,
    ILogObserver,
    LogEvent,
    LogLevel,
    LogLevelFilterPredicate,
    formatEvent,
)

from txrocket.settings.server import ServerConfig


def as_json_line(event: LogEvent) -> str:
    """Only these fields, as an event's own may be whole objects, with the secrets in them."""
    time = datetime.fromtimestamp(event["log_time"], timezone.utc)
    fields = {
        "time": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": event["log_level"].name,
        "logger": event.get("log_namespace", ""),
        "message": formatEvent(event),
    }
    if failure := event.get("log_failure"):
        fields["traceback"] = failure.getTraceback()
    return json.dumps(fields) + "\n"


def at_level(observer: ILogObserver, config: ServerConfig) -> ILogObserver:
    least = LogLevel.levelWithName(config.log_level.lower())
    return FilteringLogObserver(observer, [LogLevelFilterPredicate(least)])


def file_observer(
    file: IO[str], config: ServerConfig, as_text: Callable[[LogEvent], str | None]
) -> ILogObserver:
    form = as_json_line if config.log_format == "JSON" else as_text
    return at_level(FileLogObserver(file, form), config)
