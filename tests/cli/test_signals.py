"""Any number of SIGINTs and SIGTERMs, at any stage of a server's life, give one quiet stop."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from signal import SIGINT, SIGTERM

import pytest

from tests.support.live import PATIENCE_S, wait_until

SCRIPTS = Path(sys.executable).parent
UP = [SCRIPTS / "txrocket", "up", "--port", "0", "--broker-port", "0"]
UP_TWO = [*UP, "--brokers", "2"]
# The console asks the name server nothing until it is visited.
CONSOLE = [SCRIPTS / "txrocket", "console", "--port", "0", "-n", "127.0.0.1:1"]
TWISTD = [SCRIPTS / "twistd", "-n", "--pidfile=server.pid"]
NAMESRV = [*TWISTD, "rocket-namesrv", "--set", "listenPort=0"]
BROKER = [*TWISTD, "rocket-broker", "--set", "listenPort=0"]

# The first line that `up` logs, before it has started any broker.
STARTING = "Name server listening"
READY = "txrocket ready"

any_signals = pytest.mark.parametrize(
    "signals", [[SIGTERM], [SIGINT, SIGTERM]], ids=["term", "int-and-term"]
)


class Server:
    """A command in a process group of its own, as a terminal or systemd would run it."""

    def __init__(self, command, folder):
        self._folder = folder
        self._printed = ""
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def read_until(self, text):
        while text not in (line := self.process.stdout.readline()):
            assert line, self._printed
            self._printed += line
        self._printed += line

    def signal_until_it_ends(self, signals, send=os.kill):
        """Returns the exit status."""
        numbers, deadline_s = cycle(signals), time.monotonic() + PATIENCE_S
        while self.process.poll() is None:
            assert time.monotonic() < deadline_s
            send(self.process.pid, next(numbers))
            time.sleep(0.001)
        return self.process.returncode

    def check_stopped_quietly(self):
        """Returns all that it printed."""
        printed = self._printed + self.process.stdout.read()  # which ends when its children have
        assert "Traceback" not in printed, printed
        assert [*self._folder.rglob("abort"), *self._folder.glob("*.pid")] == []
        return printed


@pytest.fixture
def start(tmp_path):
    servers = []

    def start(command, until):
        servers.append(server := Server(command, tmp_path))
        server.read_until(until)
        return server

    yield start
    for server in servers:
        server.process.kill()
        server.process.communicate()


@any_signals
@pytest.mark.parametrize(
    ("command", "until"),
    [(UP, READY), (UP, STARTING), (CONSOLE, "txrocket console at")],
    ids=["up", "up-starting", "console"],
)
def test_a_command_stops_with_status_0(start, command, until, signals):
    server = start(command, until)
    status = server.signal_until_it_ends(signals)
    assert " error " not in server.check_stopped_quietly()
    assert status == 0


@any_signals
@pytest.mark.parametrize(
    ("command", "until"),
    [(NAMESRV, "Name server listening"), (BROKER, "listening on"), (BROKER, "No name server")],
    ids=["namesrv", "broker-starting", "broker"],
)
def test_a_plugin_stops_with_status_0(start, command, until, signals):
    server = start(command, until)
    status = server.signal_until_it_ends(signals)
    assert "Server Shut Down" in server.check_stopped_quietly()
    assert status == 0


@pytest.mark.parametrize("number", [SIGTERM, SIGINT], ids=["term", "int"])
@pytest.mark.parametrize("until", [STARTING, READY], ids=["starting", "ready"])
def test_several_brokers_stop_when_their_whole_process_group_is_signalled(start, until, number):
    server = start(UP_TWO, until)
    status = server.signal_until_it_ends([number], os.killpg)
    assert server.check_stopped_quietly().count(" stopped\n") >= 2
    assert status == 0


def test_a_broker_process_that_alone_is_signalled_stops_quietly_and_comes_back(start):
    server = start(UP_TWO, READY)
    parent = server.process.pid
    children = Path(f"/proc/{parent}/task/{parent}/children")
    child = children.read_text().split()[0]
    with suppress(ProcessLookupError):
        while child in children.read_text().split():
            os.kill(int(child), SIGTERM)
            time.sleep(0.001)
    server.read_until("listening on")
    assert server.signal_until_it_ends([SIGTERM]) == 0
    assert "ended with status 0" in server.check_stopped_quietly()


@pytest.mark.parametrize("command", [UP, UP_TWO], ids=["one", "two"])
def test_a_failed_start_is_still_reported_in_one_line(start, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server = start([*command, "--broker-port", str(port)], STARTING)
        status = server.signal_until_it_ends([SIGINT, SIGTERM])
    last_line = server.check_stopped_quietly().splitlines()[-1]
    assert last_line == f"txrocket: cannot listen on 127.0.0.1:{port}: the port is in use"
    assert status == 1


def test_a_temporary_folder_is_deleted_after_a_signal_that_came_before_any_server(tmp_path):
    server = Server([*UP, "--temp"], tmp_path)
    with server.process:
        wait_until(lambda: any(tmp_path.glob("txrocket-*")))
        assert server.signal_until_it_ends([SIGTERM]) == 0
        server.check_stopped_quietly()
    assert list(tmp_path.iterdir()) == []


def test_a_background_job_goes_on_ignoring_sigint(start):
    before = signal.signal(SIGINT, signal.SIG_IGN)
    try:
        server = start(CONSOLE, "txrocket console at")
    finally:
        signal.signal(SIGINT, before)
    server.process.send_signal(SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        server.process.wait(0.5)
    assert server.signal_until_it_ends([SIGTERM]) == 0
