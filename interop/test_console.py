"""The console with Apache's servers and ours, under access control and TLS, and behind a proxy."""

import socket

import pytest
from playwright.sync_api import expect

from interop.harness.kinds import Apache
from interop.harness.lab import Lab
from interop.harness.ports import free_port
from interop.harness.process import Process
from interop.harness.waiting import wait_until
from tests.support.acl import ADMIN, STRANGER, write_rules
from tests.support.certificates import Authority
from tests.support.console import Visitor, chromium, fetch, page_of, running_console, scrape
from tests.support.programs import program
from txrocket import Message, Tls, blocking


@pytest.fixture
def console(namesrv, broker):
    with running_console(namesrv.address, "--read-only") as url:
        wait_until(lambda: "cannot be asked" not in fetch(url).text, "Apache's first statistics")
        yield url


def test_every_page_and_the_metrics(kind, namesrv, broker, console, topic, group):
    def dead_letters():
        return scrape(console)("rocketmq_group_dlqdiff", group=group)

    address, subscriptions = namesrv.address, {topic: "paid"}
    with (
        blocking.PushConsumer(
            address, group, subscriptions, lambda _: 1 / 0, max_retries=0
        ) as member,
        blocking.Producer(address) as producer,
        chromium() as browser,
        page_of(browser, console) as page,
    ):
        sent = producer.send(Message(topic, '{"n":7}', tag="paid", keys=topic))
        wait_until(lambda: dead_letters() == 1, "the dead letter")
        wait_until(lambda: broker.committed_offset(group, topic, sent.queue.id) == 1, "the commit")
        producer.send(Message(f"later-{topic}", "later", delay_level=18))
        for path, texts in {
            "/": ["broker-a", broker.address, "async master"],
            "/findings": ["Doctor"],
            f"/topics?q={topic}": [topic],
            f"/topics/{topic}": [group, "broker-a"],
            f"/topics/{topic}/tail": ['{"n":7}'],
            f"/groups?q={group}": ["1 online", topic],
            f"/groups/{group}": [member.client_id, "paid", "caught up", "1 dead letter"],
            f"/groups/{group}/reset?topic={topic}&to=first": ["replay 1 message"],
            f"/messages?q={topic}&topic={topic}": ['{"n":7}'],
            f"/messages?from=1h&topic={topic}": ['{"n":7}'],
            f"/message?id={sent.offset_message_id}": ['"n": 7', "became a dead letter"],
            "/waiting": ["delay level", "no timers" if kind.name == "apache" else "For a time"],
            "/dead-letters": ["Not resent"],
            f"/dead-letters/{group}": [topic, '{"n":7}'],
        }.items():
            assert page.goto(path).status == 200, page.inner_text("main")
            for text in texts:
                expect(page.locator("main")).to_contain_text(text, timeout=30_000)
            expect(page.get_by_role("alert")).to_have_count(0)
        value = scrape(console)
    assert value("rocketmq_consumer_offset", topic=topic, group=group) == 1
    assert value("rocketmq_producer_offset", topic=topic) >= 1
    assert value("rocketmq_group_diff", group=group, countOfOnlineConsumers="1") is not None
    assert 0 < value("rocketmq_brokeruntime_commitlog_disk_ratio") <= 1


@pytest.fixture(scope="module")
def apaches(tmp_path_factory):
    """A visitor of the console of Apache's servers, whichever make is under test."""
    with Lab(tmp_path_factory.mktemp("apaches")) as lab:
        broker = lab.broker(Apache(), namesrv := lab.namesrv(Apache()))
        with running_console(namesrv.address) as url:
            wait_until(
                lambda: "cannot be asked" not in fetch(url).text, "Apache's first statistics"
            )
            yield Visitor(url), broker


def do_the_everyday_jobs(visitor, namesrv, topic, group, search="q=order-7", **options):
    """Create, send, search, resend, move, shrink and delete."""
    page = visitor.press(visitor.get("/topics"), "Create", name=topic, queues="2")
    with blocking.PushConsumer(
        namesrv, group, {topic: "*"}, lambda _: 1 / 0, max_retries=0, **options
    ) as member:
        for number in range(3):
            page = visitor.press(page, "Send", body=f"#{number}", keys="order-7")
            assert "Sent 1 message" in page.words
        wait_until(lambda: f"{group} 3 3" in visitor.get("/dead-letters").rows(), "dead letters")
        assert member.client_id in visitor.get(f"/groups/{group}").words
    for path in ("/", "/findings", "/groups", "/waiting", "/replicas", f"/topics/{topic}/tail"):
        answer = visitor.get(path)
        assert (answer.status, 'role="alert"' in answer.text) == (200, False), answer.words
    found = visitor.get(f"/messages?{search}&topic={topic}")
    assert len(found.rows()) == 3, found.words

    visitor.post(*visitor.get(f"/dead-letters/{group}").form("Resend", 1))
    assert f"{group} 2 3" in visitor.get("/dead-letters").rows()
    assert (
        "Resent 2" in visitor.press(visitor.get(f"/dead-letters/{group}/resend"), "Resend 2").words
    )
    assert f"{group} 0 3" in visitor.get("/dead-letters").rows()
    assert len(visitor.get(f"/topics/%25RETRY%25{group}/tail").rows()) == 3

    for place, effect in [("first", "replays 3 messages and skips 0"), ("last", "skips 4")]:
        preview = visitor.get(f"/groups/{group}/reset?topic={topic}&to={place}")
        visitor.press(visitor.get(f"/topics/{topic}"), "Send", body="after the preview")
        assert effect in visitor.press(preview, "Move the group").words
    assert f"{group} 0 1" in visitor.get(f"/topics/{topic}").rows()
    question = visitor.press(page, "Save", reads="1", writes="1", permission="rw")
    assert f"Updated {topic}" in visitor.press(question, "Shrink the topic").words
    assert f"Deleted {topic}" in visitor.press(page, "Delete", confirmation=topic).words


def test_the_everyday_jobs_on_apaches_servers(apaches, group):
    visitor, broker = apaches
    do_the_everyday_jobs(visitor, broker.namesrvs[0].address, "Everyday", group)


def test_pages_of_a_search_on_apaches_servers(apaches):
    visitor, broker = apaches
    broker.create_topic("Paged", 2)
    with blocking.Producer(broker.namesrvs[0].address) as producer:
        for number in range(130):
            producer.send(Message("Paged", f"#{number}", keys="hot"))
        for number in range(55):
            producer.send(Message("Paged", f"#{number}", delay_level=18 - number % 2))

    def count_rows(path):
        page = visitor.get(path)
        return len(page.rows()) + (count_rows(page.link("Next")) if page.link("Next") else 0)

    wait_until(lambda: count_rows("/waiting") == 55, "the delays")
    assert count_rows("/messages?topic=Paged&from=1h") == 130
    is_cut_short = "These are the newest" in visitor.get("/messages?q=hot&topic=Paged").words
    assert is_cut_short or count_rows("/messages?q=hot&topic=Paged") == 130


def test_the_everyday_jobs_under_access_control_and_tls(lab, kind, tmp_path, group):
    authority = Authority(tmp_path, "authority")
    certificate, key = authority.issue("server")
    served = {
        "tls.test.mode.enable": False,
        "tls.server.certPath": certificate,
        "tls.server.keyPath": key,
    }
    namesrv = lab.namesrv(kind, **served)
    broker = lab.broker(
        kind, namesrv, start=False, aclEnable=True, **served, **{"tls.server.mode": "enforcing"}
    )
    write_rules(broker.folder)
    broker.start()

    def console_of(account, *options):
        keys = "--access-key", account.access_key, "--secret-key", account.secret_key
        return running_console(namesrv.address, *keys, *options)

    with console_of(ADMIN, "--tls-ca", authority.certificate) as url:
        wait_until(lambda: "cannot be asked" not in fetch(url).text, "Apache's first statistics")
        options = {"credentials": ADMIN, "tls": Tls(ca_file=authority.certificate)}
        if kind.name == "apache":  # which garbles its answer to a key query under TLS
            options["search"] = "from=1h"
        do_the_everyday_jobs(Visitor(url), namesrv.address, "Guarded", group, **options)
    if kind.name == "apache":  # which tells any account its figures
        return
    with console_of(STRANGER, "--tls-ca", authority.certificate) as url:
        assert "AclException" in fetch(url).words
        assert "healthy" not in fetch(f"{url}/findings").words
    with console_of(ADMIN) as url:
        assert "no broker answers" in fetch(f"{url}/topics").words


PROXY_CONF = """
defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
listen console
    bind 127.0.0.1:{port} ssl crt {pem}
    http-request set-header Host console.example
    server console {console}
"""


def test_a_browser_works_through_a_tls_proxy(lab, namesrv, broker, topic, tmp_path):
    def proxy_in(folder):
        certificate, key = Authority(tmp_path, "authority").issue("proxy")
        (pem := folder / "both.pem").write_bytes(certificate.read_bytes() + key.read_bytes())
        conf = PROXY_CONF.format(port=port, pem=pem, console=console.removeprefix("http://"))
        (folder / "haproxy.cfg").write_text(conf)
        return Process([program("haproxy"), "-db", "-f", "haproxy.cfg"], folder)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port, login = free_port(), {"username": "me", "password": "sesame"}
    options = {"http_credentials": login, "ignore_https_errors": True}
    with running_console(namesrv.address, password="sesame") as console, chromium() as browser:
        lab.start("haproxy", proxy_in)
        wait_until(is_listening, "the proxy")
        with page_of(browser, f"https://127.0.0.1:{port}", **options) as page:
            page.goto(f"/topics/{topic}/tail")
            page.get_by_text("Send a message").click()
            page.get_by_label("Body").fill("through the proxy")
            page.get_by_role("button", name="Send", exact=True).click()
            expect(page.locator("main")).to_contain_text("Sent 1 message")
            with blocking.Producer(namesrv.address) as producer:
                producer.send(Message(topic, "live"))
            expect(page.locator("#tail code")).to_have_text(
                ["live", "through the proxy"], timeout=30_000
            )
