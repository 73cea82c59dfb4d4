"""What all the commands that work on a cluster have in common."""

import json
import signal
import subprocess

import pytest

from tests.support.acl import ADMIN, write_rules
from tests.support.command import complaint, run, value
from tests.support.live import PATIENCE_S, TXROCKET, LiveClient
from txrocket import Message
from txrocket.testing import Cluster

NASTY = "\x1b[2J\x9b31m\u202e\x07"


def test_no_text_from_a_cluster_can_control_the_terminal(rocketmq, running, producer):
    producer.send(
        Message(
            "Orders", f"[red]{NASTY}\r\n", tag=NASTY, keys=["k", NASTY], properties={NASTY: NASTY}
        )
    )
    running(LiveClient(rocketmq.brokers["broker-a"])).join(client_id=NASTY, wants={"Orders": NASTY})
    for line in (
        "tail Orders --from first --count 1",
        "message k",
        "explain k",
        "group show billing",
    ):
        for form in ("", " --json"):
            printed = run(line + form).out
            assert ("[2J" in printed, set(NASTY[:1] + "\x9b\u202e\x07\r") & set(printed)) == (
                True,
                set(),
            )
    assert value("message k")["body"] == f"[red]{NASTY}\r\n"


def test_the_name_server_can_be_given_after_any_sub_command(rocketmq):
    with Cluster() as other:
        value("topic create Elsewhere -n", other.namesrv)
        assert (len(value("topic list -n", other.namesrv)), value("topic list")) == (1, [])
        gone = other.namesrv
    assert "no name server answers" in complaint("topic list -n", gone)


def test_credentials_and_tls(tmp_path, monkeypatch):
    write_rules(tmp_path)
    settings = {
        "aclEnable": True,
        "rocketmqHome": tmp_path,
        "tls.server.mode": "enforcing",
        "tls.enable": True,
    }
    with Cluster(settings=settings) as cluster:
        monkeypatch.setenv("NAMESRV_ADDR", cluster.namesrv)
        assert "AclException" in complaint("topic list --tls-insecure")
        monkeypatch.setenv("ROCKETMQ_ACCESS_KEY", ADMIN.access_key)
        assert "both" in complaint("topic list", status=2)
        monkeypatch.setenv("ROCKETMQ_SECRET_KEY", ADMIN.secret_key)
        assert "certificate" in complaint("topic list --tls")
        assert value("send Orders x --tls-insecure")["status"] == "OK"


@pytest.mark.parametrize(
    "line",
    [
        "tail Orders --from yesterday",
        "tail Orders --from 03/04/2026",
        "tail Orders --sql 'a >'",
        "send Orders x -p novalue",
        "message",
        "replay Orders",
        "topic update Orders",
        "no-such-command",
    ],
)
def test_wrong_usage_has_status_2(rocketmq, line):
    assert "Error: " in complaint(line, status=2)


def test_a_status_other_than_ok_is_a_failure(rocketmq):
    rocketmq.faults.fail_sends(1, code=11)
    assert value("send Orders x", status=1)["status"] == "SLAVE_NOT_AVAILABLE"


def test_looking_at_a_topic_does_not_create_it(rocketmq):
    for line in ("tail Typo", "export Typo", "topic show Typo"):
        assert "no topic Typo" in complaint(line)


@pytest.mark.parametrize("line", ["tail Orders --from first", "lag --watch --interval 0.05"])
def test_ctrl_c_ends_a_command_quietly(rocketmq, producer, line):
    producer.send(Message("Orders", "x"))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([TXROCKET, *line.split(), "--json"], **pipes) as process:
        json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=PATIENCE_S)[1], process.returncode) == (b"", 130)


def test_a_reader_that_goes_away_is_no_error(rocketmq, producer):
    producer.send_batch([Message("Orders", bytes(1000))] * 500)
    ran = subprocess.run(f"{TXROCKET} export Orders | head -n 1", shell=True, capture_output=True)
    assert (ran.stdout.count(b"\n"), ran.stderr) == (1, b"")


def test_completion(monkeypatch):
    assert "_TXROCKET_COMPLETE=bash_complete" in run("completion bash").out
    monkeypatch.setenv("_TXROCKET_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "txrocket backlog s")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert subprocess.check_output([TXROCKET], text=True) == "plain,spread\n"
