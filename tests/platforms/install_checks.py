"""`make installs`: the last commit, installed outside the checkout, runs the README's examples.

PYTHONS lists the interpreters to try. Each example gets free ports in place of the usual ones.
"""

import json
import os
import re
import shlex
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

import pytest

ROOT = Path(__file__).parents[2]
PYTHONS = [Path(each).absolute() for each in os.environ["PYTHONS"].split()]
PATIENCE_S = 600
# The SDK would find its own address by a route to the internet.
SDK_ON_LOOPBACK = "from rocketmq.v5.util import Misc; Misc._Misc__LOCAL_IP = '127.0.0.1'\n"
WHICH_LOOPS = "from txrocket.loops import loops; print(loops.__file__)"


def output_of(*command, **keywords):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **keywords)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


class Installation:
    """A new virtual environment, whose programs run in a folder that is also their home."""

    def __init__(self, python, folder):
        self.folder, self._bin = folder, folder / "venv/bin"
        self._place = {"cwd": folder, "env": {"HOME": str(folder), "PATH": str(self._bin)}}
        output_of(python, "-m", "venv", folder / "venv")

    def pip(self, *arguments, **variables):
        output_of(self._bin / "pip", *arguments, cwd=self.folder, env=os.environ | variables)

    def run(self, program, *arguments):
        return output_of(self._bin / program, *arguments, **self._place)

    @contextmanager
    def serving(self, program, *arguments):
        command = [self._bin / program, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, **self._place) as process:
            try:
                yield process
            finally:
                process.terminate()
            process.communicate(timeout=PATIENCE_S)
            assert process.returncode == 0


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    output_of("git", "clone", "--quiet", ROOT, folder)
    return folder


@pytest.fixture(params=PYTHONS, ids=lambda python: output_of(python, "-V").split()[1])
def installation(request, tmp_path):
    return Installation(request.param, tmp_path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_line(process, pattern):
    assert any(re.search(pattern, line.decode()) for line in process.stdout), pattern


def check_programs(installation, clone):
    with_sdk, with_our_client = blocks(clone / "README.md", "python")
    options = "--json", "--port=0", "--broker-port=0"
    with installation.serving("txrocket", "up", *options) as up:
        ready = json.loads(up.stdout.readline())
        ours = with_our_client.replace("127.0.0.1:9876", ready["namesrv"])
        assert installation.run("python", "-c", ours) == "b'hello'\n"
        theirs = SDK_ON_LOOPBACK + with_sdk.replace("127.0.0.1:8081", ready["grpc"])
        installation.run("python", "-c", theirs)
        tail = "tail", "Greetings", "--from=first", "--count=2", "-n", ready["namesrv"]
        assert "hello from the 5.x SDK" in installation.run("txrocket", *tail)
        with urlopen(ready["console"], timeout=PATIENCE_S) as page:
            style = re.search(r'href="([^"]+\.css[^"]*)"', page.read().decode())[1]
        with urlopen(urljoin(ready["console"], style), timeout=PATIENCE_S) as sheet:
            assert sheet.headers.get_content_type() == "text/css"


def check_plugins(installation, clone):
    address = f"127.0.0.1:{(port := free_port())}"
    lines = re.findall(r"(?m)^twistd .*", "".join(blocks(clone / "README.md", "sh")))
    namesrv, broker = (shlex.split(line.replace("127.0.0.1:9876", address)) for line in lines)
    (installation.folder / "broker.conf").write_text("listenPort=0\ndiskMinFreeBytes=1\n")
    with installation.serving(*namesrv, f"--set=listenPort={port}") as first:
        wait_for_line(first, address)
        with installation.serving(*broker) as second:
            wait_for_line(second, "(?i)registered")
            assert installation.run("txrocket", "send", "Greetings", "hello", "-n", address)


def check_fixture(installation, clone):
    (installation.folder / "test_it.py").write_text(blocks(clone / "docs/testing.md", "python")[0])
    assert "1 passed" in installation.run("pytest", "test_it.py")


def check(installation, clone, loops):
    found = Path(installation.run("python", "-c", WHICH_LOOPS).strip())
    assert found.is_relative_to(installation.folder)
    assert loops in str(found.relative_to(installation.folder))
    installation.pip("install", "pytest", "rocketmq-python-client==5.1.2")
    check_programs(installation, clone)
    check_plugins(installation, clone)
    check_fixture(installation, clone)


def test_a_wheel(installation, clone):
    """It is built from a source distribution, so a file that this lacks is noticed too."""
    installation.pip("install", "build")
    builder = installation.folder / "venv/bin/python"
    output_of(builder, "-m", "build", "--outdir", installation.folder / "dist", clone)
    installation.pip("install", *installation.folder.glob("dist/*.whl"))
    check(installation, clone, "loops/compiled")


def test_a_git_url_where_nothing_compiles(installation, clone):
    installation.pip("install", f"git+{clone.as_uri()}", CC="false")
    check(installation, clone, "loops/plain")
