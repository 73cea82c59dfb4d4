"""The console's pages that only read, and its metrics, with either make of server."""

import pytest
from playwright.sync_api import expect

from interop.harness.waiting import wait_until
from tests.support.console import chromium, fetch, page_of, running_console, scrape
from txrocket import Message, blocking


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
        producer.send(Message(topic, "later", delay_level=18))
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
