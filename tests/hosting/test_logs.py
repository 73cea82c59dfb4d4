"""The level and the form of the log, and the status with which a server ends."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from twisted.logger import Logger, formatEventAsClassicLogText

from tests.support.live import PATIENCE_S, TXROCKET, wait_until
from txrocket._errors import StartError
from txrocket.hosting.logs import file_observer
from txrocket.hosting.twistd_log import observer_for
from txrocket.settings.server import ServerConfig

TWISTD = Path(sys.executable).with_name("twistd")
NAMESRV = ["rocket-namesrv", "--set=listenPort=0"]


def logger_of(**settings):
    file = io.StringIO()
    observer = file_observer(file, ServerConfig(**settings), formatEventAsClassicLogText)
    return Logger("txrocket.test", observer=observer), file


@contextmanager
def running(command, folder, **variables):
    """What it prints is in the file `out`."""
    with (folder / "out").open("w") as out:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=out, stderr=out
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for(file, text):
    wait_until(lambda: file.exists() and text in file.read_text())


def test_a_users_text_stays_text_on_one_line():
    log, file = logger_of(log_format="JSON")
    text = '订单 {name} "}\n{"level": "error"}\u2028\x1b\udcff'
    log.info("Got {text}", text=text, unused=ServerConfig(tls_password="hunter2"))
    (line,) = file.getvalue().splitlines()
    event = json.loads(line)
    assert event.pop("time").endswith("Z")
    assert event == {"level": "info", "logger": "txrocket.test", "message": f"Got {text}"}


def test_a_traceback_is_part_of_its_line():
    log, file = logger_of(log_format="JSON")
    try:
        int("x")
    except ValueError:
        log.failure("It failed")
    event = json.loads(file.getvalue())
    assert (event["message"], "ValueError" in event["traceback"]) == ("It failed", True)


def test_what_is_below_the_level_is_left_out():
    for level, expected in [("DEBUG", "diwe"), ("INFO", "iwe"), ("WARN", "we"), ("ERROR", "e")]:
        log, file = logger_of(log_level=level)
        for emit, letter in zip((log.debug, log.info, log.warn, log.error), "diwe", strict=True):
            emit(letter)
        assert "".join(line[-1] for line in file.getvalue().splitlines()) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"syslog": True}, "not for --syslog"),
        ({"logfile": "-"}, "a daemon cannot log to standard output"),
        ({"logfile": f"{__file__}/log"}, "cannot write the log"),
    ],
    ids=["syslog", "daemon", "file"],
)
def test_a_log_that_cannot_be_had_is_named(options, cause):
    with pytest.raises(StartError, match=cause):
        observer_for(options, ServerConfig(log_format="JSON"))


def test_a_plugin_logs_json_to_twistds_file_and_rotates_it(tmp_path):
    command = [TWISTD, "-n", "--logfile=log", *NAMESRV]
    with running(command, tmp_path, TXROCKET_LOG_FORMAT="json", TXROCKET_LOG_LEVL="x") as process:
        wait_for(tmp_path / "log", "the nearest is TXROCKET_LOG_LEVEL")
        process.send_signal(signal.SIGUSR1)
        wait_for(tmp_path / "log.1", "listening")
        process.terminate()
        assert process.wait(PATIENCE_S) == 0
    lines = (tmp_path / "log.1").read_text().splitlines() + (
        tmp_path / "log"
    ).read_text().splitlines()
    messages = [json.loads(line)["message"] for line in lines]
    assert (messages[0].startswith("twistd "), messages[-1]) == (True, "Server Shut Down.")
    assert (tmp_path / "out").read_text() == ""


def test_up_and_its_broker_processes_log_json(tmp_path):
    command = [
        TXROCKET,
        "up",
        "--port=0",
        "--broker-port=0",
        "--brokers=2",
        "--no-console",
        "--json",
    ]
    with running(command, tmp_path, TXROCKET_LOG_FORMAT="json") as process:
        wait_for(tmp_path / "out", '"namesrv":')
        process.terminate()
        assert process.wait(PATIENCE_S) == 0
    events = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert "Broker broker-b stopped" in [event.get("message") for event in events]


def test_a_stop_that_fails_ends_with_status_1(tmp_path):
    program = """
from twisted.scripts.twistd import run
from txrocket.namesrv.server import NameServer
real_stop = NameServer.stop
async def stop(self):
    await real_stop(self)
    raise OSError("the disk is gone")
NameServer.stop = stop
run()
"""
    with running([sys.executable, "-c", program, "-n", *NAMESRV], tmp_path) as process:
        wait_for(tmp_path / "out", "listening")
        process.terminate()
        assert process.wait(PATIENCE_S) == 1
    assert "the disk is gone" in (tmp_path / "out").read_text()
