"""A server as a real process, with a folder and a log of its own."""

import signal
import socket
import subprocess

from interop.harness.ports import LOOPBACK
from interop.harness.process import clean_environment
from tests.support.live import PATIENCE_S, wait_until


class Server:
    """A subclass gives `command`, `port`, and in `ports` all that others dial."""

    def __init__(self, folder):
        self.folder = folder
        self._process = None
        folder.mkdir()
        (folder / "log").touch()

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def launch(self):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                self.command(), cwd=self.folder, env=clean_environment(), stdout=log, stderr=log
            )

    def wait_until_listening(self):
        def is_listening():
            assert self.is_running, self.log
            with socket.socket() as probe:
                return probe.connect_ex((LOOPBACK, self.port)) == 0

        wait_until(is_listening)

    def start(self):
        self.launch()
        self.wait_until_listening()

    def stop(self, second_signal_s=PATIENCE_S):
        self._process.terminate()
        try:
            self._process.wait(second_signal_s)
        except subprocess.TimeoutExpired:
            self._process.terminate()
        # etcd and the released version end by the signal that stopped them.
        assert self._process.wait(PATIENCE_S) in (0, -signal.SIGTERM), self.log

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
