"""Each program in examples/, against a new cluster."""

import http.client
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import PATIENCE_S

EXAMPLES = Path(__file__).parents[2] / "examples"
OUTPUTS = {
    "acl": "OK",
    "batch": "offsets 0 to 99",
    "broadcast": "prices prices",
    "delay": "by-level by-time",
    "filters": "small large",
    "order": "created paid shipped",
    "quick_start_asyncio": "hello",
    "quick_start_blocking": "hello",
    "quick_start_twisted": "hello",
    "request_reply": "HELLO",
    "traces": "Pub",
    "transaction": "placed",
}
WEB_SERVERS = {
    "with_django": "gunicorn --preload -w 2 --bind fd://{fd} with_django:app",
    "with_fastapi": "uvicorn --fd {fd} with_fastapi:app",
}


@pytest.fixture
def environment(rocketmq, tmp_path):
    credentials = {"ACCESS_KEY": "key", "SECRET_KEY": "secret"}
    return os.environ | credentials | {"PYTHONPATH": str(EXAMPLES), "HOME": str(tmp_path)}


def test_none_is_left_out():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {
        *OUTPUTS,
        *WEB_SERVERS,
        "drain_a_backlog",
        "order_service",
    }


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_script(name, environment):
    assert output_of(name, environment) == OUTPUTS[name]


def test_draining_a_backlog(environment):
    assert output_of("drain_a_backlog", environment).endswith("times as fast")


def output_of(name, environment):
    command = [sys.executable, "-m", name]
    ran = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout.strip()


@pytest.mark.parametrize("name", WEB_SERVERS)
def test_a_web_application(name, environment, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        command = [sys.executable, "-m", *WEB_SERVERS[name].format(fd=fd).split()]
        with subprocess.Popen(command, env=environment, cwd=tmp_path, pass_fds=[fd]) as server:
            try:
                assert [post(listener, f"/orders/{n}") for n in range(6)] == ["OK"] * 6
            finally:
                server.terminate()


def post(listener, path):
    connection = http.client.HTTPConnection(*listener.getsockname(), timeout=PATIENCE_S)
    try:
        connection.request("POST", path)
        return json.load(connection.getresponse())
    finally:
        connection.close()
