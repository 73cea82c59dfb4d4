"""Who may look, who may change, and what bad requests get."""

import base64
import os
import re
import socket
import subprocess
import sys

import pytest

from tests.support.console import fetch, running_console, token_of
from tests.support.live import PATIENCE_S, TXROCKET, LiveBroker
from tests.support.processes import ask_to_stop, start
from txrocket import Message
from txrocket.console.routes import ROUTES

CHANGES = [route.split()[1].replace("*", "Orders") for route in ROUTES if route.startswith("POST")]


def test_no_change_can_be_forged(console, rocketmq):
    token = token_of(console)
    for path in CHANGES:
        for form, headers in [
            ({}, {}),
            ({"token": "é"}, {}),
            ({"token": token}, {"Sec_Fetch_Site": "same-site"}),
            ({"token": token}, {"Host": "rebound.example"}),
        ]:
            assert fetch(console + path, form, **headers).status == 403
    assert fetch(f"{console}/topics?name=Orders&token={token}").status == 200
    assert rocketmq.requests(kind="update_topic") == []
    assert fetch(f"{console}/topics", {"token": token, "name": "Orders"}).status == 303


def test_a_foreign_host_reads_nothing_and_pages_load_nothing_foreign(console):
    for host in ("rebound.example", "127.0.0.1.example", "localhost.example:80"):
        assert fetch(f"{console}/metrics", Host=host).status == 403
    policy = fetch(console).headers["Content-Security-Policy"]
    assert (policy.startswith("default-src 'none'"), "unsafe" in policy) == (True, False)


def test_a_read_only_console_offers_and_takes_no_change(rocketmq, producer):
    producer.send(Message("Orders", "x"))
    with running_console(rocketmq.namesrv, "--read-only") as console:
        assert 'method="post"' not in fetch(f"{console}/topics/Orders").text
        assert {fetch(console + path, {"token": ""}).status for path in CHANGES} == {403}


def test_a_password_guards_everything(rocketmq):
    def status(password, path="/metrics"):
        basic = base64.b64encode(f"anyone:{password}".encode()).decode()
        return fetch(console + path, Authorization=f"Basic {basic}", Host="any.example").status

    with running_console(rocketmq.namesrv, password="sé:same") as console:
        assert fetch(f"{console}/static/console.js").status == 401
        assert fetch(console, Authorization="Basic !").status == 401
        assert (status("sé:sam"), status("sé:same")) == (401, 200)


@pytest.mark.parametrize(
    ("options", "said"), [("--bind 0.0.0.0", "needs a password"), ("-n nonsense", "HOST:PORT")]
)
def test_a_start_that_cannot_work_says_why(rocketmq, options, said):
    command = [TXROCKET, "console", "--port", "0", *options.split()]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (ran.returncode, said in ran.stderr, "Traceback" in ran.stderr) == (1, True, False)


def test_bad_requests_get_a_status_and_a_reason(console, producer):
    producer.send(Message("Orders", "x"))
    token = token_of(console)
    for path, form, status, said in [
        ("/nowhere", None, 404, "no such page"),
        ("/static/..%2Fsite.py", None, 404, "no such page"),
        ("/topics/Typo", None, 404, "no topic Typo"),
        ("/topics/%ff%00", None, 400, "not a topic name"),
        ("/groups/nobody", None, 404, "no such group"),
        ("/dead-letters/nobody", None, 400, "no group"),
        ("/message?id=" + "F" * 32, None, 404, "may have expired"),
        ("/topics?page=-1", None, 400, "whole number"),
        ("/messages?from=noon&topic=Orders", None, 400, "such as 10m"),
        ("/messages?from=1h", None, 400, "needs a topic"),
        ("/topics", {"name": "Orders"}, 400, "already"),
        ("/topics", {"name": "a b"}, 400, "not a topic name"),
        ("/topics/Orders/delete", {"confirmation": "orders"}, 400, "nothing was deleted"),
        ("/topics/Orders/send", {"body": "x", "properties": "DELAY=3"}, 400, "own"),
        ("/topics/Orders/send", {"body": "x" * 300_000}, 400, "256 KiB"),
        ("/dead-letters/billing/resend", {"id": "7F"}, 400, "no group"),
        ("/waiting", {"topic": "Orders", "id": "7F"}, 400, "meanwhile"),
    ]:
        answer = fetch(console + path, form and form | {"token": token})
        assert (answer.status, said in answer.text) == (status, True), (path, answer.text)


def test_a_form_beyond_the_limit_is_refused_before_it_is_read(console):
    head = b"POST /topics HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3000000\r\n\r\n"
    with socket.create_connection(("127.0.0.1", int(console.rpartition(":")[2]))) as connection:
        connection.sendall(head)
        answer = connection.makefile("rb").read()
    assert (b" 413 " in answer, b"at most 2 MiB, so nothing was done" in answer) == (True, True)


def test_an_empty_password_is_warned_of(rocketmq):
    environment = os.environ | {"TXROCKET_CONSOLE_PASSWORD": ""}
    with start("console", "--port", "0", env=environment) as process:
        process.stdout.readline()
        ask_to_stop(process)
        assert "TXROCKET_CONSOLE_PASSWORD is empty, so anyone" in process.stderr.read()


def test_a_link_can_neither_lead_away_nor_put_words_on_a_page(console, visitor, wire):
    form = {"token": token_of(console), "body": "x"}
    for back in ("//example.org/x", "https://example.org", "/\\example.org", "\r\nSet-Cookie: a"):
        location = fetch(f"{console}/topics/Orders/send", form | {"back": back}).headers["Location"]
        assert re.fullmatch(r"/[\w%.][\w%./-]*\?done=[\w-]+", location)
    assert "mischief" not in visitor.get("/topics?done=mischief").words


def test_up_serves_a_console_and_does_without_if_the_port_is_busy(tmp_path):
    with LiveBroker(tmp_path, tmp_path / "log") as broker:
        broker.start()
        assert "broker-a" in fetch(broker.console).text
        broker.stop()
        with socket.create_server(("127.0.0.1", 0)) as busy:
            broker.command += ["--console-port", str(busy.getsockname()[1])]
            broker.start()
        assert (broker.console, "No console" in broker.log.read_text()) == (None, True)
        broker.connect().send()


def test_up_loads_none_of_the_console_before_a_visit():
    code = "import sys, txrocket.cli.with_console; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"twisted.web", "prometheus_client", "txrocket.ops"} & set(loaded) == set()
