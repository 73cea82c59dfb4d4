"""`txrocket up --replicas` as processes, its data folder, and the commands against it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager

import pytest

from tests.support.command import complaint, run, value
from tests.support.live import TXROCKET, wait_until
from tests.testing.test_control import Up
from txrocket import Message, blocking

UP = [TXROCKET, "up", "--json", "--port=0", "--broker-port=0", "--no-console"]
# All in one process, which starts sooner.
IN_ONE = "--control-port=0"


@contextmanager
def up(data, *options):
    with tempfile.TemporaryFile("w+") as log:
        command = [*UP, "--data", data, *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                line = process.stdout.readline()
                assert line, (log.seek(0), log.read())
                yield json.loads(line)
            finally:
                process.terminate()
        log.seek(0)
        assert ("Traceback" in (text := log.read()), process.returncode) == (False, 0), text


def refusal(data, *options):
    ran = subprocess.run(
        [*UP, "--data", data, *options], capture_output=True, text=True, timeout=60
    )
    assert (ran.returncode, "Traceback" in ran.stderr) == (1, False), ran.stderr
    return ran.stderr.splitlines()[-1]


def send(ready, body):
    with blocking.Producer(ready["namesrv"]) as producer:
        producer.send(Message("Orders", body, keys="all"))


def stored(ready):
    with blocking.Admin(ready["namesrv"]) as admin:
        return sorted(message.body.decode() for message in admin.messages_by_key("Orders", "all"))


def look(ready):
    return json.loads(run("replicas --json -n", ready["namesrv"]).out)[0]


def test_the_masters_process_is_killed_and_comes_back_as_a_replica(tmp_path):
    with up(tmp_path, "--replicas=3") as ready:
        first = ready["brokers"]["broker-a"]
        assert (look(ready)["master"], look(ready)["min_in_sync"]) == (first, 2)
        send(ready, "before")
        os.kill(ready["pids"][first], signal.SIGKILL)
        wait_until(lambda: (found := look(ready))["is_serving"] and found["master"] != first)
        send(ready, "after")
        wait_until(
            lambda: [m["in_sync"] for m in look(ready)["members"] if m["log_end"]] == [True] * 3
        )
        assert (look(ready)["epoch"], stored(ready)) == (2, ["after", "before"])


def test_a_data_folder_keeps_its_messages_whatever_the_number_of_replicas(tmp_path):
    sent = []
    for count in (1, 2, 3, 2, 1):
        with up(tmp_path, IN_ONE, f"--replicas={count}") as ready:
            assert (len(look(ready)["members"]), stored(ready) if sent else []) == (count, sent)
            if count > 1:
                value("switchover broker-a -n", ready["namesrv"])
            send(ready, str(len(sent)))
            sent.append(str(len(sent)))


def test_a_folder_is_opened_with_the_last_masters_store_or_not_at_all(tmp_path):
    data, spoilt = tmp_path / "data", tmp_path / "spoilt"
    with up(data, IN_ONE, "--replicas=2") as ready:
        assert "locked by another broker" in refusal(data)
        assert Up(ready).ok("POST /kill-master")
        send(ready, "which the first store lacks")
    shutil.copytree(
        data, spoilt, ignore=shutil.ignore_patterns("txrocketElection.json", "0*", "2*")
    )
    assert "not known which was the last master" in refusal(spoilt)
    with up(data) as ready:
        assert stored(ready) == ["which the first store lacks"]


@pytest.mark.rocketmq(replicas=2)
def test_the_commands_show_and_move_the_master(rocketmq):
    first = rocketmq.brokers["broker-a"]
    assert run("replicas").out.startswith(
        f"broker-a: epoch 1, master {first}, 2 in sync (1 needed)"
    )
    ran = run("switchover broker-a --force")
    second = rocketmq.brokers["broker-a"]
    assert ran == (0, f"{second} is the master of broker-a, in epoch 2.\n", "")
    assert "is the master of broker-a already" in complaint("switchover broker-a --to", second)
    assert "there are broker-a" in complaint("switchover broker-b")
    assert run("doctor").status == 0


@pytest.mark.rocketmq(replicas=3)
def test_force_says_what_may_be_lost_and_asks(rocketmq, monkeypatch):
    monkeypatch.setattr("txrocket.ops.switchover._SERVE_S", 0)
    rocketmq.kill_master()
    rocketmq.kill_master()
    wait_until(lambda: "does not stand" in value("replicas", status=1)[0]["why_no_master"])
    asked = complaint("switchover broker-a --force")
    assert ("would be lost" in asked, "add --yes" in asked) == (True, True)
    assert value("replicas", status=1)[0]["master"] is None
    outcome = value("switchover broker-a --force --yes", status=1)
    assert (outcome["was_forced"], outcome["is_serving"]) == (True, False)
    rocketmq.revive()
    assert value("replicas")[0]["master"] == outcome["master"]
