"""What must hold on Linux, macOS and Windows alike. `test_stand_ins.py` runs this again."""

import importlib
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import pytest_txrocket
import txrocket
from tests.support.command import run, value
from tests.support.processes import press_ctrl_c, running_up, start
from txrocket import Message, blocking
from txrocket._errors import StartError
from txrocket.client.threaded.reactor_thread import ReactorThread
from txrocket.remoting.server import bind, close_all, port_of
from txrocket.runtime.disk import OsDisk, make_folders, rewrite_users_file, zero_from

AWKWARD_TOPICS = ["CON", "nul", "a|b"]
# Text mode would change the line ends, and stop reading at Ctrl-Z.
AWKWARD_BYTES = b"one\ntwo\r\n\x1athree"


def test_every_module_imports():
    names = [each.name for each in pkgutil.walk_packages(txrocket.__path__, "txrocket.")]
    common = [
        n for n in names if not n.endswith(("__main__", "compiled")) and "platforms." not in n
    ]
    assert len([importlib.import_module(name) for name in common]) > 200


def test_the_help_lists_every_command():
    ran = run("--help")
    assert (ran.status, "  up " in ran.out, "  store " in ran.out) == (0, True, True)


def test_a_test_run_that_does_not_use_the_fixture_imports_none_of_txrocket(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'pytest_txrocket' in sys.modules\n"
        "    assert not {'txrocket', 'twisted'} & set(sys.modules)\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "pytest_txrocket"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 passed" in ran.stdout, ran


def test_the_plugin_loads_without_the_names_that_pytest_7_added(monkeypatch):
    for name in ("Config", "StashKey"):
        monkeypatch.delattr(pytest, name)
    assert "rocketmq" in runpy.run_path(pytest_txrocket.__file__)


# Files


def test_a_file_keeps_its_bytes_and_grows_with_zeros(tmp_path):
    file = OsDisk().open(tmp_path / "file", create=True)
    file.write(2, AWKWARD_BYTES + b"cut")
    zero_from(file, 2 + len(AWKWARD_BYTES), 30)
    file.sync()
    whole = (b"\0\0" + AWKWARD_BYTES).ljust(30, b"\0")
    assert file.read(0, 99) == file.read_cached(0, 30) == (tmp_path / "file").read_bytes() == whole
    assert file.read_cached(0, 31) is None


def test_an_open_file_follows_its_folder_and_keeps_its_lock(tmp_path):
    disk = OsDisk()
    make_folders(disk, tmp_path / "old/a|b")
    file = disk.open(tmp_path / "old/a|b/file", create=True)
    birth = file.birth()
    assert file.lock()
    disk.rename(tmp_path / "old", tmp_path / "new")
    file.write(0, b"moved")
    assert disk.names(tmp_path / "new") == ["a|b"]
    other = disk.open(tmp_path / "new/a|b/file")
    assert (other.lock(), other.birth()) == (False, birth)
    del file
    assert other.lock()
    assert other.read(0, 9) == b"moved"


def test_an_open_file_can_be_replaced_and_deleted(tmp_path):
    disk, path = OsDisk(), tmp_path / "folder/file"
    make_folders(disk, path.parent)
    old, new = disk.open(path, create=True), disk.open(tmp_path / "draft", create=True)
    new.write(0, b"new")
    disk.rename(tmp_path / "draft", path)
    old.write(0, b"old")
    assert disk.read_parts(tmp_path, [("folder/file", 1, 9), ("no", 0, 1)]) == [
        (3, b"ew"),
        (0, b""),
    ]
    disk.remove(path.parent)
    new.write(0, b"late")
    assert disk.names(tmp_path) == []


def test_a_move_that_fails_leaves_the_file_usable(tmp_path):
    file = (disk := OsDisk()).open(tmp_path / "file", create=True)
    with pytest.raises(FileNotFoundError):
        disk.rename(tmp_path / "file", tmp_path / "no/file")
    file.write(0, b"still here")
    assert (tmp_path / "file").read_bytes() == b"still here"


def test_a_users_file_is_rewritten(tmp_path):
    (path := tmp_path / "conf").write_bytes(AWKWARD_BYTES)
    rewrite_users_file(path, bytes.upper)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (AWKWARD_BYTES.upper(), ["conf"])


# Ports


@pytest.mark.parametrize("other_host", ["127.0.0.1", "0.0.0.0"])
def test_a_port_that_another_server_has_is_refused(other_host):
    with socket.socket() as other:
        if hasattr(socket, "SO_REUSEPORT"):  # only for the stand-in for macOS
            other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        other.bind((other_host, 0))
        other.listen()
        with pytest.raises(StartError, match="the port is in use"):
            bind(["127.0.0.1"], other.getsockname()[1])


def test_a_port_is_free_again_as_soon_as_its_server_ends():
    (first,) = bind(["127.0.0.1"], 0)
    port = port_of(first)
    with socket.create_connection(("127.0.0.1", port)) as client:
        first[0].setblocking(True)
        first[0].accept()[0].close()
        assert client.recv(1) == b""
    close_all(first)
    (second,) = bind(["127.0.0.1"], port)
    assert port_of(second) == port
    close_all(second)


# The fixture and the client


def test_the_fixture_serves_a_hundred_producers(rocketmq, running):
    for _ in range(100):
        running(blocking.Producer()).send(Message("Orders", "x"))
    assert len(rocketmq.messages("Orders")) == 100


def test_ctrl_c_ends_a_wait(rocketmq):
    def once_it_waits():
        while not fault.hits:
            rocketmq.messages("Orders")
        press_ctrl_c()

    fault = rocketmq.faults.drop_replies(1)
    with blocking.Producer(timeout=600) as producer:
        threading.Thread(target=once_it_waits).start()
        with pytest.raises(KeyboardInterrupt):
            producer.send(Message("Orders", "x"))
        assert producer.stats().sent_messages == 0


def test_waking_a_reactor_that_has_ended_is_harmless():
    (thread := ReactorThread()).close()
    thread.reactor.callFromThread((calls := []).append, "late")
    assert calls == []


def test_a_command_prints_any_text_into_a_pipe(producer):
    producer.send(Message("Orders", "张三"))
    with start("tail", "Orders", "--from=first", "--count=1", encoding="utf-8") as tail:
        out, err = tail.communicate()
    assert "张三" in out, err


# `txrocket up`


def first_body(namesrv, topic):
    return value("tail --from=first --count=1", topic, "-n", namesrv)["body"]


def test_up_keeps_awkward_topics_and_its_store_to_itself(tmp_path):
    with running_up("--data", tmp_path) as first:
        with blocking.Producer(first["namesrv"]) as producer:
            for topic in AWKWARD_TOPICS:
                producer.send(Message(topic, AWKWARD_BYTES, keys="key"))
        assert "locked by another broker" in run("store check", str(tmp_path / "store")).err
    checked = run("store check", str(tmp_path / "store"))
    assert checked.status == 0, checked
    with running_up("--data", tmp_path) as second:
        for topic in AWKWARD_TOPICS:
            assert first_body(second["namesrv"], topic) == AWKWARD_BYTES.decode()
            assert run("topic delete --yes", topic, "-n", second["namesrv"]).status == 0
    assert not set(AWKWARD_TOPICS) & set(OsDisk().names(tmp_path / "store/consumequeue"))


def test_up_runs_replicas_as_processes_and_leaves_no_temporary_folder():
    with running_up("--temp", "--replicas=2", "--no-console") as ready:
        with blocking.Producer(ready["namesrv"]) as producer:
            producer.send(Message("Orders", "copied"))
        assert (len(ready["pids"]), first_body(ready["namesrv"], "Orders")) == (2, "copied")
    assert not Path(ready["data"]).exists()
