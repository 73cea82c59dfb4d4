"""The commands and programs that the docs show."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from prometheus_client import REGISTRY

from tests.support.command import run
from txrocket import Message, blocking
from txrocket.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    found = re.findall(
        r"(?m)(?:`|^|^\$ )txrocket ([a-z][^`#\n]*(?:\n {12}.*)*)(?=`|#|$)", PAGES[page]
    )
    words = main.list_commands(None)
    return [shlex.split(re.sub(r"[][|]", " ", line)) for line in found if line.split()[0] in words]


def resolve(words):
    command = main
    while words and isinstance(command, click.Group):
        command, words = command.get_command(None, words[0]), words[1:]
    return command, words


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_flag_target_and_link_exists(page):
    for words in commands(page):
        command, rest = resolve(words)
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in rest if word.startswith("-")} <= flags, words
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)(?:`|^)make ([\w-]+)(?:`| +#)", PAGES[page])) <= set(targets)
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page]):
        target = folder / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def is_about_replicas(words):
    return words[0] in ("switchover", "store") or "cut.jsonl" in words


@pytest.mark.rocketmq(replicas=2)
def test_the_runbooks_switchovers(rocketmq):
    masters = [rocketmq.brokers["broker-a"]]
    for words in commands("operations.md"):
        if words[0] == "switchover":
            ran = run("", *(masters[0] if word == "ADDRESS" else word for word in words))
            masters.append(rocketmq.brokers["broker-a"])
            assert (ran.status, masters[-1] != masters[-2]) == (0, True), (words, ran)
    assert len(masters) > 3


def test_the_runbook_from_top_to_bottom(rocketmq, producer, tmp_path, monkeypatch):
    with blocking.PushConsumer(None, "billing", {"Orders": "*"}, lambda _: 1 / 0, max_retries=0):
        producer.send(Message("Orders", "poison", keys="ORDER-KEY-OR-ID"))
        rocketmq.wait_for_dead_letters("billing")
    producer.send(Message("%RETRY%billing", "retried"))
    producer.send(Message("Trials", "doomed"))
    monkeypatch.chdir(tmp_path)
    Path("orders.jsonl").write_text(*blocks("operations.md", "json"))
    ending = {"tail": ["--from=first", "--count=1"], "lag": ["--interval=0.05"]}
    for words in commands("operations.md"):
        if is_about_replicas(words) or "--forget" in words:  # which needs a broker that has gone
            continue
        agreeing = ["--yes"] * any("--yes" in each.opts for each in resolve(words)[0].params)
        finite = [word for word in words if word != "--watch"] + ending.get(words[0], [])
        ran = run("", *finite, *agreeing)
        assert ran.status == 0, (words, ran)
    assert b"hello" in [message.body for message in rocketmq.messages("Orders")]


def test_the_readmes_program(rocketmq, capsys):
    _, source = blocks("README.md", "python")
    exec(source.replace("127.0.0.1:9876", rocketmq.namesrv), {})
    assert capsys.readouterr().out == "b'hello'\n"


def test_the_readmes_program_for_the_sdk(rocketmq, tmp_path):
    source = blocks("README.md", "python")[0].replace("127.0.0.1:8081", rocketmq.grpc)
    # It would find its own address by a route to the internet, and write its log at home.
    on_loopback = "from rocketmq.v5.util import Misc; Misc._Misc__LOCAL_IP = '127.0.0.1'\n"
    command = [sys.executable, "-c", on_loopback + source]
    subprocess.run(command, env={"HOME": str(tmp_path)}, check=True, timeout=60)
    assert [each.body for each in rocketmq.messages("Greetings")] == [b"hello from the 5.x SDK"]


def test_the_example_of_the_fixture(rocketmq):
    exec(blocks("testing.md", "python")[0], names := {})
    names["test_an_order_that_always_fails_is_set_aside"](rocketmq)


@pytest.mark.rocketmq(replicas=3)
def test_the_example_of_a_failover(rocketmq):
    exec(blocks("testing.md", "python")[1], names := {})
    names["test_orders_outlive_the_master"](rocketmq)


def test_the_programs_of_the_clients_page(rocketmq, producer):
    def stop_at(body):
        raise StopIteration(body)

    def let_one_come():
        producer.send(Message("Orders", "x", tag="refunded"))
        rocketmq.wait_until_caught_up("billing")

    handled = []
    given = {
        "address": rocketmq.namesrv,
        "was_committed": bool,
        "save_the_order": list,
        "handle": handled.append,
        "wait_for_shutdown": let_one_come,
        "print": stop_at,
        **vars(blocking),
    }
    *ending, endless = blocks("client.md", "python")
    for source in ending:
        exec(source.replace("127.0.0.1:9876", rocketmq.namesrv), given)
    assert [message.tag for message in handled] == ["refunded"]
    producer.send(Message("Orders", "asked for"))
    with pytest.raises(StopIteration, match="asked for"):
        exec(endless, given)


def test_the_programs_of_the_page_on_services(rocketmq, caplog):
    names = {"address": rocketmq.namesrv, "__name__": __name__}
    names["wait_for_shutdown"] = lambda: rocketmq.wait_until_caught_up("billing", "Orders")
    names["charge"] = (charged := []).append
    caplog.set_level("INFO")
    for source in blocks("services.md", "python"):
        exec(source, names)
    REGISTRY.unregister(names["collector"])
    assert charged == [names["Order"]("order-7", 250)] * 2
    assert any("Handled 1" in line for line in caplog.messages)


def test_the_programs_of_the_page_on_pop(rocketmq, producer):
    def let_one_come():
        producer.send(Message("Orders", "pushed"))
        rocketmq.wait_until_caught_up("billing")

    handled, (pushing, asking) = [], blocks("pop.md", "python")
    given = {"address": rocketmq.namesrv, "handle": handled.append, **vars(blocking)}
    exec(pushing, given | {"wait_for_shutdown": let_one_come})
    producer.send(Message("Orders", "asked for"))
    exec(asking, given)
    assert [message.body for message in handled] == [b"pushed", b"asked for"]
    assert rocketmq.lag("billing") == 0


@pytest.mark.parametrize("language", ["java", "go"])
def test_the_lines_in_other_languages_are_from_programs_that_interop_runs(language):
    sources = "".join(path.read_text() for path in ROOT.glob(f"interop/**/*.{language}"))
    for line in "".join(blocks("testing.md", language)).splitlines():
        assert line.strip() in sources
