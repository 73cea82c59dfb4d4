"""A log with our level and form, in the place that twistd's own options choose."""

import signal
import sys
from collections.abc import Mapping
from typing import Any

from twisted.logger import ILogObserver, LegacyLogObserverWrapper, formatEventAsClassicLogText
from twisted.python.logfile import LogFile

from txrocket._errors import StartError
from txrocket.hosting.logs import at_level, file_observer
from txrocket.settings.server import ServerConfig


def observer_for(twistd_options: Mapping[str, Any], config: ServerConfig) -> ILogObserver:
    """Raises StartError."""
    if not twistd_options.get("syslog"):
        return file_observer(_log_file(twistd_options), config, formatEventAsClassicLogText)
    if config.log_format == "JSON":
        raise StartError("logFormat=json is for standard output or a file, not for --syslog")
    from twisted.python.syslog import SyslogObserver

    syslog: Any = SyslogObserver(twistd_options["prefix"]).emit
    return at_level(LegacyLogObserverWrapper(syslog), config)


def _log_file(twistd_options: Mapping[str, Any]) -> Any:
    name = twistd_options.get("logfile")
    if twistd_options.get("nodaemon") and name in (None, "", "-"):
        return sys.stdout
    if name == "-":
        raise StartError("a daemon cannot log to standard output; give twistd -n")
    try:
        file = LogFile.fromFullPath(name := name or "twistd.log")
    except OSError as error:
        raise StartError(f"cannot write the log {name}: {error.strerror}") from None

    def rotate(*_: object) -> None:
        from twisted.internet import reactor as global_reactor

        reactor: Any = global_reactor
        reactor.callFromThread(file.rotate)

    if sys.platform != "win32":
        signal.signal(signal.SIGUSR1, rotate)
    return file
