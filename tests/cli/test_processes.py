"""The three ways to start, as processes."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import wait_until
from txrocket import Message, blocking

SCRIPTS = Path(sys.executable).parent
UP = [SCRIPTS / "txrocket", "up", "--port", "0", "--broker-port", "0"]
NAMESRV = [SCRIPTS / "twistd", "-n", "rocket-namesrv", "--set", "listenPort=0"]
BROKER = [SCRIPTS / "twistd", "-n", "rocket-broker", "--set", "listenPort=0"]


@pytest.fixture
def start(tmp_path):
    """Runs a command until it prints `until`, and returns it with all that it printed."""
    started = []

    def start(command, until):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(process := subprocess.Popen(command, cwd=tmp_path, **pipes))
        printed = ""
        while until not in printed:
            line = process.stdout.readline()
            assert line, printed
            printed += line
        return process, printed

    yield start
    for process in started:
        process.kill()
        process.communicate()


def complaint(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "Traceback" not in result.stdout + result.stderr
    (line,) = [line for line in result.stderr.splitlines() if " info " not in line]
    return line


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_up_says_where_it_is_and_stops_cleanly(start, tmp_path, stop_signal):
    process, printed = start(UP, "txrocket ready")
    first, *_, last = printed.splitlines()
    assert "loopback only" in first
    assert last.startswith("txrocket ready namesrv=127.0.0.1:")
    assert (tmp_path / "txrocket-data/store/abort").exists()
    process.send_signal(stop_signal)
    assert process.wait(60) == 0
    assert not (tmp_path / "txrocket-data/store/abort").exists()


def test_up_with_temp_leaves_nothing(start, tmp_path):
    process, printed = start([*UP, "--temp"], "txrocket ready")
    data = Path(printed.rpartition("data=")[2].strip())
    assert data.is_dir()
    process.terminate()
    process.wait(60)
    assert not data.exists()
    assert list(tmp_path.iterdir()) == []


def test_both_plugins_start_in_one_folder_and_a_second_broker_does_not(start, tmp_path):
    start(NAMESRV, "Name server listening")
    broker, printed = start([*BROKER, "--set", "sendMessageThreadPoolNums=4"], "No name server")
    assert "no effect on txrocket: sendMessageThreadPoolNums" in printed
    for second in (BROKER, UP):
        line = complaint(second, tmp_path)
        assert line == "txrocket: the store txrocket-data/store is locked by another broker"
    broker.terminate()
    broker.wait(60)
    assert not (tmp_path / "txrocket-data/store/abort").exists()


@pytest.mark.parametrize("command", [UP, NAMESRV, BROKER], ids=["up", "namesrv", "broker"])
def test_a_port_in_use_or_a_missing_file_is_one_line(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = complaint([*command, "--set", f"listenPort={port}"], tmp_path)
    assert line == f"txrocket: cannot listen on 127.0.0.1:{port}: the port is in use"
    assert "no such file" in complaint([*command, "--set", "tls.server.certPath=x"], tmp_path)


def test_importing_the_servers_installs_no_reactor():
    script = (
        "import sys, txrocket.standalone, txrocket.broker.tap, txrocket.namesrv.tap, txrocket.cli;"
        "sys.exit('twisted.internet.reactor' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def children_of(process):
    return list(
        map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split())
    )


def test_several_brokers_are_processes_that_come_back_and_end_with_their_parent(start, tmp_path):
    def brokers_used():
        return {producer.send(Message("Orders", "x")).queue.broker for _ in range(8)}

    process, printed = start([*UP, "--brokers", "2"], "txrocket ready")
    with blocking.Producer(re.search(r"ready namesrv=(\S+)", printed)[1]) as producer:
        assert brokers_used() == {"broker-a", "broker-b"}
        os.kill(children_of(process)[0], signal.SIGKILL)
        wait_until(lambda: len(brokers_used()) == 1)
        wait_until(lambda: len(brokers_used()) == 2)
    assert len(list(tmp_path.glob("txrocket-data/store*/abort"))) == 2
    process.kill()
    assert "Traceback" not in process.stdout.read()  # which ends when the children have
    assert list(tmp_path.glob("txrocket-data/store*/abort")) == []


def test_a_broker_process_that_cannot_start_ends_them_all(start, tmp_path):
    start(BROKER, "No name server")
    assert "locked by another broker" in complaint([*UP, "--brokers", "2"], tmp_path)
    assert not (tmp_path / "txrocket-data/store-broker-b/abort").exists()


def test_several_brokers_stop_cleanly(start, tmp_path):
    process, _ = start([*UP, "--brokers", "2"], "txrocket ready")
    process.terminate()
    assert (process.wait(60), " error " in process.stdout.read()) == (0, False)
    assert list(tmp_path.glob("txrocket-data/store*/abort")) == []
