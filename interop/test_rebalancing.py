"""How the members of a group come to share a topic, and what happens when they disagree."""

import pytest

from interop.harness import jvm
from interop.harness.clients import Clients, receive, unique_name
from interop.harness.driver import TOOLS_VERSION
from interop.harness.marks import one_client
from interop.harness.messages import Message, bodies, contents, numbered
from interop.harness.waiting import wait_until

NO_PERIODIC_REBALANCE = (*jvm.LIGHT, "-Drocketmq.client.rebalance.waitInterval=3600000")


def wait_for_shares(members, sizes):
    wait_until(
        lambda: sorted(len(member.share()) for member in members) == sizes,
        f"shares of {sizes} queues",
    )


def send_one_to_each_queue(producer, broker, messages):
    for queue_id, message in enumerate(messages):
        producer.send(message, broker.queue(message.topic, queue_id))


def warning_with(broker, *words):
    def find():
        return [line for line in broker.log_lines() if all(word in line for word in words)]

    return wait_until(find, f"a line with {words} in the broker's log")[0]


def test_the_broker_tells_a_member_of_every_join_leave_and_lost_connection(
    lab, namesrv, broker, topic, group
):
    # Only the broker's notice can make the watcher rebalance.
    watchers_jvm = lab.driver(TOOLS_VERSION, NO_PERIODIC_REBALANCE)
    others_jvm = lab.driver(TOOLS_VERSION)
    with Clients(watchers_jvm, namesrv.address) as java:
        watcher = java.listener(topic, group=group)
        wait_for_shares([watcher], [4])

        with Clients(others_jvm, namesrv.address) as others:
            others.listener(topic, group=group)
            wait_for_shares([watcher], [2])
        wait_for_shares([watcher], [4])

        Clients(others_jvm, namesrv.address).listener(topic, group=group)
        wait_for_shares([watcher], [2])
        others_jvm.kill()
        wait_for_shares([watcher], [4])

        messages = numbered(topic, 4)
        send_one_to_each_queue(java.producer(), broker, messages)
        assert contents(receive(watcher, 4)) == messages


def test_members_beyond_the_number_of_queues_are_idle(java, broker, group):
    topic = unique_name("topic")
    broker.create_topic(topic, queues=2)
    members = [java.listener(topic, group=group) for _ in range(3)]
    # Queues are dealt out in the order of the client ids.
    *busy, idle = members = sorted(members, key=lambda member: member.clientId())
    dealt = [[broker.queue(topic, 0)], [broker.queue(topic, 1)], []]
    wait_until(lambda: [member.share() for member in members] == dealt, "the final shares")

    messages = numbered(topic, 2)
    send_one_to_each_queue(java.producer(), broker, messages)
    assert contents([record for member in busy for record in receive(member, 1)]) == messages
    assert idle.poll(100) == []


def test_every_broadcasting_member_gets_every_message(java, topic, group):
    settings = {"messageModel": "BROADCASTING", "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET"}
    members = [java.listener(topic, group=group, **settings) for _ in range(2)]
    messages = numbered(topic, 8)
    java.producer().sendAsync(messages)
    assert [contents(receive(member, 8)) for member in members] == [messages, messages]


@one_client
def test_a_later_subscription_replaces_an_earlier_one(java, kind, broker, topic, group):
    earlier = java.listener(topic, "new", group=group)
    wait_for_shares([earlier], [4])
    later = java.listener(topic, "paid", group=group)
    wait_for_shares([earlier, later], [2, 2])

    producer = java.producer()
    # A rebalance renews the version of each subscription, so either might count as the later.
    later.resubscribe("paid")
    for tag in ("new", "paid"):
        send_one_to_each_queue(producer, broker, [Message(topic, tag.encode(), tag)] * 4)
    # The broker now sends only "paid", which the earlier member's own filter drops.
    assert bodies(receive(later, 2)) == [b"paid", b"paid"]
    assert earlier.poll(500) == []

    if kind.name == "txrocket":
        warning = warning_with(broker, "subscribe differently", group)
        named = (earlier.clientId(), later.clientId(), "new", "paid")
        assert [name for name in named if name not in warning] == []


@pytest.mark.txrocket_only("Apache does not report it")
def test_two_members_with_one_client_id_are_reported(driver_of, namesrv, broker, topic, group):
    # Within one JVM, clients of one id would share a connection.
    with (
        Clients(driver_of("4.9.7"), namesrv.address) as first,
        Clients(driver_of("4.7.1"), namesrv.address) as second,
    ):
        twins = [java.listener(topic, group=group, instanceName="twin") for java in (first, second)]
        assert twins[0].clientId() in warning_with(broker, "two clients with one id", group)
