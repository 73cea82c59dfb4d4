"""The console in headless Chromium."""

import json
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.console import chromium, page_of
from tests.support.live import LiveClient
from txrocket import Message, blocking

expect.set_options(timeout=20_000)
MARKUP = "<img/src=x/onerror=alert(1)><b>'\"&amp;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, console):
    with page_of(browser, console) as page:
        yield page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def unfold(page, title):
    page.locator("summary", has_text=title).click()


def main(page):
    return expect(page.locator("main"))


def test_a_topic_is_created_sent_to_searched_changed_and_deleted(page, rocketmq):
    page.goto("/")
    main(page).to_contain_text("txrocket send Greetings")
    main(page).to_contain_text("Nothing found")
    page.get_by_role("link", name="create a topic").click()
    unfold(page, "Create a topic")
    page.get_by_label("Name", exact=True).fill("Orders")
    page.get_by_label("Queues on each broker").fill("2")
    press(page, "Create")
    main(page).to_contain_text("The topic has been created")

    unfold(page, "Send a message")
    page.get_by_label("Body").fill('{"total":12345678901234567890,\n"é":[]}')
    page.get_by_label("Keys").fill("order-7 shop-1")
    page.get_by_label("Properties").fill("region=eu")
    press(page, "Send")
    [sent] = rocketmq.wait_for_messages("Orders")
    assert sent.body.decode() == '{"total":12345678901234567890,\n"é":[]}'
    assert (sent.keys, sent.properties) == (("order-7", "shop-1"), {"region": "eu"})

    page.goto("/messages")
    page.get_by_label("Id or key").fill("order-7")
    page.keyboard.press("Enter")
    page.locator("tbody time").click()
    expect(page.locator("pre")).to_contain_text('"total": 12345678901234567890')
    page.get_by_role("link", name="Hex").click()
    expect(page.locator("pre")).to_contain_text("000000  7b 22 74 6f")
    page.goto("/messages?topic=Orders&from=5m")
    main(page).to_contain_text("order-7 shop-1")

    page.goto("/topics/Orders")
    unfold(page, "Change")
    page.get_by_label("Read queues").fill("3")
    press(page, "Save")
    expect(page.locator("#topic tbody tr")).to_have_count(3)
    unfold(page, "Delete")
    page.get_by_label("Type Orders").fill("Orders")
    press(page, "Delete")
    main(page).to_contain_text("There are no topics yet")


def test_the_tail_shows_messages_as_they_come(page, producer):
    producer.send(Message("Orders", "first"))
    page.goto("/topics/Orders/tail")
    producer.send(Message("Orders", b"\xff"))
    expect(page.locator("#tail code")).to_have_text(["(base64) /w==", "first"])


def test_a_group_is_moved_after_a_preview(page, rocketmq, running, producer):
    with blocking.PushConsumer(None, "billing", {"Orders": "*"}, id) as consumer:
        producer.send_batch([Message("Orders", "x")] * 7)
        rocketmq.wait_until_caught_up("billing")
        page.goto("/groups")
        page.get_by_role("link", name="billing").click()
        expect(page.locator("tr", has_text="broker-a/3")).to_contain_text(consumer.client_id)
    unfold(page, "Move the group")
    page.get_by_label("To: first").fill("1h")
    press(page, "Preview")
    expect(page.locator("main li")).to_have_text(["replay 7 messages", "skip 0 messages"])
    assert rocketmq.lag("billing") == 0
    press(page, "Move the group")
    main(page).to_contain_text("The group has been moved")
    assert rocketmq.lag("billing") == 7


@pytest.mark.parametrize("button", ["Resend", "Resend all 1"])
def test_a_dead_letter_is_exported_and_resent(page, rocketmq, kill_one, button):
    kill_one()
    page.goto("/dead-letters")
    page.get_by_role("link", name="billing").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert json.loads(download.value.path().read_text())["body"] == "poison"
    press(page, button)
    main(page).to_contain_text("Resent to this group alone")
    assert [each.body for each in rocketmq.messages("%RETRY%billing")] == [b"poison"]


def test_what_waits_is_listed_and_a_timer_is_cancelled(page, rocketmq, running):
    producer = running(blocking.Producer(None, check_transaction=lambda _: None))
    producer.send(Message("Orders", "timed", deliver_at=datetime.now() + timedelta(hours=1)))
    producer.send(Message("Orders", "delayed", delay_level=18))
    with producer.transaction(Message("Orders", "undecided")):
        page.goto("/waiting")
    expect(page.locator("main code")).to_have_text(["timed", "delayed", "undecided"])
    press(page, "Cancel")
    expect(page.locator("main code")).to_have_text(["delayed"])
    rocketmq.advance(hours=3)
    assert {each.body for each in rocketmq.messages("Orders")} == {b"delayed", b"undecided"}


def test_traces_join_the_timeline(page, rocketmq):
    with (
        blocking.PushConsumer(None, "billing", {"Orders": "*"}, id, trace=True),
        blocking.Producer(None, group="shop", trace=True) as producer,
    ):
        sent = producer.send(Message("Orders", "x"))
        rocketmq.wait_until_caught_up("billing")
    page.goto(f"/message?id={sent.message_id}")
    for step in ("sent by group shop", "is at offset 0", "was handled in group billing"):
        expect(page.locator(".timeline")).to_contain_text(step)


def test_markup_in_every_field_stays_text(page, rocketmq, running, kill_one):
    labels = {"tag": f"tag{MARKUP}", "keys": ["k", f"key{MARKUP}"]}
    properties = {f"name{MARKUP}": f"value{MARKUP}"}
    kill_one(
        Message("Orders", f"</pre>body{MARKUP}", properties=properties, **labels), f"why{MARKUP}"
    )
    [dead] = rocketmq.dead_letters("billing")
    for _ in range(2):
        client = running(LiveClient(rocketmq.brokers["broker-a"]))
        client.join(client_id=f"id{MARKUP}", wants={"Orders": f"filter{MARKUP}"})
    rocketmq.faults.fail(kind="report_status")  # which these two would never answer
    for path, fields in {
        "/topics/Orders/tail": "tag key body",
        "/messages?q=k": "tag key body",
        f"/message?id={dead.offset_message_id}": "tag key body name value why",
        "/dead-letters/billing": "tag key body why",
        "/groups/billing": "id filter",
        "/": "id",
        f"/topics/no{MARKUP.replace('/', '%2F')}": "",
    }.items():
        page.goto(path)
        for field in fields.split():
            main(page).to_contain_text(f"{field}{MARKUP}")
        assert page.locator("main img, main b").count() == 0


def test_a_broker_that_goes_away_is_reported_on_an_open_page(page, rocketmq):
    page.goto("/topics")
    with rocketmq.faults.fail(kind="get_summary"):
        expect(page.get_by_role("alert")).to_contain_text("broker-a")
    expect(page.get_by_role("alert")).to_have_count(0)
    with rocketmq.faults.namesrv_down():
        expect(page.get_by_role("alert")).to_contain_text("out of date. No name server answers")


def test_the_keyboard_alone_pages_on_a_narrow_dark_screen(browser, console, running):
    admin = running(blocking.Admin())
    for number in range(51):
        admin.create_topic(f"A-topic-with-a-long-name-{number:02}", 1)
    options = {"viewport": {"width": 360, "height": 640}, "color_scheme": "dark"}
    with page_of(browser, console, **options) as page:
        for path in ("/", "/groups", "/messages", "/topics"):
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 27)")
        for _ in range(80):
            if page.evaluate("document.activeElement.rel") != "next":
                page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("tbody a")).to_have_text(["A-topic-with-a-long-name-50"])
