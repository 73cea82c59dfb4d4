"""A subprocess with its own folder and log, which can be run more than once."""

import os
import queue
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

# These would point a server at the developer's own cluster, files or checkout.
_NOT_INHERITED = ("NAMESRV_ADDR", "ROCKETMQ_HOME", "PYTHONPATH")
_STOP_TIMEOUT_S = 60


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}


class Process:
    """With `piped`, standard input and output carry lines; otherwise output goes to the log."""

    def __init__(self, command: Sequence[str], folder: Path, *, piped: bool = False) -> None:
        self.name = folder.name
        self._command = command
        self.folder = folder
        self._piped = piped
        self._log = folder / "output.log"
        self._log.touch()
        self._log_bytes_read = 0
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._child: subprocess.Popen[str] | None = None

    @property
    def pid(self) -> int:
        return self._live_child().pid

    @property
    def started(self) -> bool:
        """True from `start` until `stop` or `kill`, even if the process has died by itself."""
        return self._child is not None

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command,
                cwd=self.folder,
                env=clean_environment(),
                stdin=subprocess.PIPE if self._piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if self._piped else log,
                stderr=log,
                encoding="utf-8",
            )
        if self._child.stdout:
            self._lines = queue.SimpleQueue()
            arguments = (self._child.stdout, self._lines)
            threading.Thread(target=_forward_lines, args=arguments, daemon=True).start()

    def stop(self) -> None:
        """Send SIGTERM and wait. A process that has died already, or will not go, is an error."""
        try:
            child = self._live_child()
            child.terminate()
            child.wait(_STOP_TIMEOUT_S)
        finally:
            self.kill()

    def kill(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            child.wait()
            if child.stdin:
                child.stdin.close()

    def check_alive(self) -> None:
        self._live_child()

    def write_line(self, line: str) -> None:
        print(line, file=self._live_child().stdin, flush=True)

    def read_line(self, timeout_s: float) -> str:
        try:
            line = self._lines.get(timeout=timeout_s)
        except queue.Empty:
            raise TimeoutError(f"{self.name} printed nothing for {timeout_s} s") from None
        if not line:
            raise RuntimeError(f"{self.name} closed its output:\n{self.log_tail()}")
        return line.rstrip("\n")

    def log_lines(self) -> list[str]:
        return self._log.read_text(errors="replace").splitlines()

    def log_tail(self, lines: int = 30) -> str:
        return "\n".join(self.log_lines()[-lines:])

    def unread_log(self) -> str:
        """What has been logged since the last call."""
        with self._log.open("rb") as log:
            log.seek(self._log_bytes_read)
            unread = log.read()
        self._log_bytes_read += len(unread)
        return unread.decode(errors="replace")

    def _live_child(self) -> "subprocess.Popen[str]":
        if self._child is None:
            raise RuntimeError(f"{self.name} is not running")
        if (status := self._child.poll()) is not None:
            raise RuntimeError(f"{self.name} exited with status {status}:\n{self.log_tail()}")
        return self._child


def _forward_lines(stream: IO[str], lines: "queue.SimpleQueue[str]") -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put("")
