"""A Spring Boot application, on an old and a current rocketmq-spring-boot-starter."""

import pytest

from interop.harness.clients import Clients, receive, unique_name
from interop.harness.messages import bodies
from interop.harness.waiting import wait_until

LISTENERS = ("concurrent", "orderly", "broadcast")


@pytest.fixture(scope="module", params=["2.0.4", "2.3.6"])
def starter(request):
    return request.param


@pytest.fixture(scope="module")
def shop_name(starter):
    return unique_name("shop")


@pytest.fixture(scope="module")
def topics(broker, shop_name):
    """The topic of each listener."""
    names = {listener: f"{shop_name}-{listener}" for listener in LISTENERS}
    for topic in names.values():
        broker.create_topic(topic)
    return names


@pytest.fixture(scope="module")
def shop(shared_lab, namesrv, starter, shop_name, topics):
    jvm = shared_lab.driver(f"spring-{starter}")
    yield jvm.open("SpringShop", namesrv.address, shop_name)
    shared_lab.end(jvm)


def heard(shop, listener, prefix, count):
    """Wait until a listener has had `count` payloads with the prefix, and return them."""

    def enough():
        payloads = [each for each in shop.heardBy(listener) if each.startswith(prefix)]
        return payloads if len(payloads) >= count else None

    return wait_until(enough, f"{count} of {prefix!r} at the {listener} listener")


def test_sync_async_and_one_way_sends_reach_a_concurrent_listener(shop, topics):
    topic = topics["concurrent"]
    assert shop.send(f"{topic}:paid", "sent sync 订单")["sendStatus"] == "SEND_OK"
    assert shop.sendAsync(topic, "sent async")["sendStatus"] == "SEND_OK"
    shop.sendOneway(topic, "sent one-way")
    expected = ["sent async", "sent one-way", "sent sync 订单"]
    assert sorted(heard(shop, "concurrent", "sent", 3)) == expected


def test_only_a_committed_transaction_reaches_the_listener(shop, topics):
    for decision in ("ROLLBACK", "UNKNOWN", "COMMIT"):
        result = shop.sendInTransaction(topics["concurrent"], f"decided {decision}", decision)
        assert result["sendStatus"] == "SEND_OK"
    assert heard(shop, "concurrent", "decided", 1) == ["decided COMMIT"]


def test_a_broadcast_listener_reads_every_queue_despite_another_member(
    shop, topics, tools, namesrv
):
    topic = topics["broadcast"]

    # It starts from each queue's end, so what is sent before it is ready passes it by.
    def listening():
        for key in "0123":
            shop.sendOrderly(topic, f"probe {key}", key)
        return len(set(shop.heardBy("broadcast"))) == 4

    wait_until(listening, "the listener to read all four queues")
    with Clients(tools, namesrv.address) as java:
        other = java.listener(topic, group=topic, messageModel="BROADCASTING")
        wait_until(lambda: len(other.share()) == 4, "the other member to start")
        news = [f"news {number}" for number in range(8)]
        for payload in news:
            shop.send(topic, payload)
        assert sorted(heard(shop, "broadcast", "news", 8)) == news
        assert [body.decode() for body in bodies(receive(other, 8))] == news


def test_orderly_sends_reach_an_orderly_listener_in_order(shop, topics):
    steps = {key: [f"{key} step {number}" for number in range(20)] for key in ("ann", "bob", "cy")}
    for number in range(20):
        for key, payloads in steps.items():
            shop.sendOrderly(topics["orderly"], payloads[number], key)
    assert {key: heard(shop, "orderly", key, 20) for key in steps} == steps
