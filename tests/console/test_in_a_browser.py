"""The console in headless Chromium."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from playwright.sync_api import expect

from tests.support.console import chromium, page_of, running_console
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
    main(page).to_contain_text("Created Orders on broker-a.")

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
    main(page).to_contain_text("Moved billing, which replays 7 messages and skips 0.")
    assert rocketmq.lag("billing") == 7


@pytest.mark.parametrize("buttons", [["Resend"], ["Resend all 1", "Resend 1"]])
def test_a_dead_letter_is_exported_and_resent(page, rocketmq, kill_one, buttons):
    kill_one()
    page.goto("/dead-letters")
    page.get_by_role("link", name="billing").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert json.loads(download.value.path().read_text())["body"] == "poison"
    for button in buttons:
        press(page, button)
    main(page).to_contain_text("Resent 1 dead letter to group billing.")
    assert [each.body for each in rocketmq.messages("%RETRY%billing")] == [b"poison"]


def test_what_waits_is_listed_and_a_timer_is_cancelled(page, rocketmq, running):
    producer = running(blocking.Producer(None, check_transaction=lambda _: None))
    producer.send(Message("Orders", "timed", deliver_at=datetime.now() + timedelta(hours=1)))
    producer.send(Message("Orders", "delayed", delay_level=18))
    with producer.transaction(Message("Orders", "undecided")):
        page.goto("/waiting")
    expect(page.locator("main code")).to_have_text(["timed", "delayed", "undecided"])
    page.get_by_role("link", name="Cancel").click()
    press(page, "Cancel the message")
    main(page).to_contain_text("Cancelled 1 message for Orders.")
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
    expect(page.locator("tr", has_text="billing").locator(".badge.good")).to_have_text("consumed")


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
        expect(page.get_by_role("alert")).to_contain_text(
            "out of date. Cause: no name server answers"
        )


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


def double_click(page, name):
    """The second click comes once the next page is there, as on a fast connection."""
    box = page.get_by_role("button", name=name, exact=True).first.bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    page.wait_for_load_state()
    if page.get_by_role("button", name=name, exact=True).count():
        page.get_by_role("button", name=name, exact=True).first.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_double_click_does_one_thing(page, rocketmq, kill_many):
    kill_many(300)
    page.goto("/dead-letters/billing")
    double_click(page, "Resend")
    press(page, "Resend all 299")
    page.get_by_role("button", name="Resend 299").dblclick()
    main(page).to_contain_text("Resent 299 dead letters")
    assert sorted(int(each.body) for each in rocketmq.messages("%RETRY%billing")) == [*range(300)]

    page.goto("/topics/Orders/tail")
    unfold(page, "Send a message")
    page.get_by_label("Body").fill("once")
    page.get_by_role("button", name="Send", exact=True).dblclick()
    main(page).to_contain_text("Sent 1 message")
    assert [each.body for each in rocketmq.messages("Orders")].count(b"once") == 1


def test_a_live_page_goes_on_after_a_click_and_says_when_it_is_paused(page, producer):
    producer.send(Message("Orders", "first"))
    page.goto("/topics/Orders/tail")
    page.locator("#tail th").first.click()
    producer.send(Message("Orders", "second"))
    expect(page.locator("#tail code")).to_have_text(["second", "first"])
    expect(page.locator("#liveness")).to_have_text("Live")
    assert page.evaluate("document.activeElement.className") == "scroll"

    page.locator("#tail code").first.select_text()
    expect(page.locator("#liveness")).to_have_text("Paused while text is selected")
    page.evaluate("getSelection().removeAllRanges()")
    press(page, "Pause")
    expect(page.locator("#liveness")).to_contain_text("Paused, ")
    producer.send(Message("Orders", "third"))
    press(page, "Resume")
    expect(page.locator("#tail code")).to_have_count(3)


def test_the_doctor_and_an_error_page_follow_the_name_server(browser, page, console, rocketmq):
    page.goto("/")
    main(page).to_contain_text("Nothing found")
    with page_of(browser, console) as other:
        with rocketmq.faults.namesrv_down():
            expect(page.locator("#findings")).to_contain_text("name server down")
            expect(page.locator("#liveness")).to_contain_text("Out of date")
            assert other.goto("/findings").status == 200
            assert other.goto("/topics").status == 503
        main(other).to_contain_text("There are no topics yet")
    main(page).to_contain_text("Nothing found")


def test_a_failed_form_stays_live_and_a_large_body_is_sent_or_stopped(page, rocketmq, wire):
    page.goto("/topics/Orders/tail")
    unfold(page, "Send a message")
    page.get_by_label("Body").fill(body := "\n" + "张" * 22_000)
    page.get_by_label("Properties").fill("no sign")
    press(page, "Send")
    expect(page.get_by_label("Properties")).to_be_focused()
    expect(page.get_by_label("Body")).to_have_value(body)
    wire.send(b"meanwhile")
    expect(page.locator("#tail code")).to_have_text(["meanwhile"])
    page.get_by_label("Properties").fill("")
    press(page, "Send")
    main(page).to_contain_text("Sent 1 message")
    assert body.encode() in [each.body for each in rocketmq.messages("Orders")]
    unfold(page, "Send a message")
    page.get_by_label("Body").fill("张" * 90_000)
    assert "256 KiB" in page.get_by_label("Body").evaluate("area => area.validationMessage")


def test_long_keys_and_lines_leave_the_body_in_view(page, producer):
    body = json.dumps({"name": "张三 😀", "path": "C:\\u5f20", "long": "x" * 3000})
    sent = producer.send(Message("Orders", body, keys=[letter * 90 for letter in "abc"]))
    page.goto("/topics/Orders/tail")
    expect(page.locator("#tail code")).to_contain_text("张三 😀")
    assert page.locator("#tail .scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0
    page.goto(f"/message?id={sent.message_id}")
    assert json.loads(page.inner_text("pre")) == json.loads(body)
    assert "张三 😀" in page.inner_text("pre")
    assert page.locator("pre").evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_times_are_shown_and_typed_in_one_named_zone(browser, rocketmq, producer):
    sent = producer.send(Message("Orders", "x"))
    stored_at = rocketmq.messages("Orders")[0].stored_at.astimezone(timezone(timedelta(hours=8)))
    with (
        running_console(rocketmq.namesrv, TZ="<+08>-8") as console,
        page_of(browser, console, timezone_id="America/Los_Angeles") as page,
    ):
        page.goto(f"/message?id={sent.message_id}")
        expect(page.locator("footer")).to_contain_text("UTC+08:00")
        expect(page.locator("dd time").last).to_have_text(shown := f"{stored_at:%F %T}")
        page.goto("/messages?topic=Orders")
        page.get_by_label("From (UTC+08:00)").fill(shown)
        press(page, "Search")
        expect(page.locator("tbody time")).to_have_text([shown])
