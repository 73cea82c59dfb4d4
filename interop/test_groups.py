"""Consumer groups: their members, their retry topics and their configuration."""

from interop.harness import probe
from interop.harness.clients import receive
from interop.harness.codes import Code, refused_with
from interop.harness.marks import one_client
from interop.harness.messages import contents, numbered
from interop.harness.waiting import wait_until


def test_a_first_heartbeat_creates_the_group_and_its_retry_topic(
    java, admin, namesrv, broker, topic, group
):
    java.consumer("PushConsumer", topic, group=group)
    retry_topic = f"%RETRY%{group}"
    wait_until(lambda: probe.routed_brokers(namesrv.address, retry_topic), "the retry topic")

    [queues] = admin.examineTopicRouteInfo(retry_topic)["queueDatas"]
    assert (queues["readQueueNums"], queues["writeQueueNums"]) == (1, 1)
    config = admin.examineSubscriptionGroupConfig(broker.address, group)
    assert (config["consumeEnable"], config["retryMaxTimes"]) == (True, 16)


def test_two_members_share_the_queues(java, broker, topic, group):
    producer = java.producer()
    members = [java.consumer("PushConsumer", topic, group=group) for _ in range(2)]

    def shares():
        for queue_id, message in enumerate(numbered(topic, 4)):
            producer.send(message, broker.queue(topic, queue_id))
        return sorted(sorted(each.queue_id for each in member.poll(200)) for member in members)

    assert wait_until(lambda: shares() == [[0, 1], [2, 3]], "each member to serve two queues")


def test_groups_consume_independently(java, topic):
    messages = numbered(topic, 8)
    java.producer().sendAsync(messages)
    for _ in range(2):
        assert contents(receive(java.consumer("PushConsumer", topic), 8)) == messages


def test_create_update_and_delete_a_subscription_group(admin, broker, group):
    config = {"groupName": group, "retryMaxTimes": 3, "consumeBroadcastEnable": False}
    for expected in (config, {**config, "retryQueueNums": 2}):
        admin.createAndUpdateSubscriptionGroupConfig(broker.address, expected)
        stored = admin.examineSubscriptionGroupConfig(broker.address, group)
        assert {key: stored[key] for key in expected} == expected

    admin.deleteSubscriptionGroup(broker.address, group)
    assert admin.examineSubscriptionGroupConfig(broker.address, group) is None


def test_a_disabled_group_may_not_pull(java, admin, broker, topic, queue, group):
    config = {"groupName": group, "consumeEnable": False}
    admin.createAndUpdateSubscriptionGroupConfig(broker.address, config)
    with refused_with(Code.NO_PERMISSION):
        java.consumer("PullConsumer", topic, group=group).pull(queue, 0, 32)


@one_client
def test_a_disabled_group_catches_up_once_enabled(java, admin, broker, topic, group):
    def enable(enabled):
        config = {"groupName": group, "consumeEnable": enabled}
        admin.createAndUpdateSubscriptionGroupConfig(broker.address, config)

    enable(False)
    messages = numbered(topic, 8)
    java.producer().sendAsync(messages)
    member = java.listener(topic, group=group)
    wait_until(member.share, "the member to take its queues")
    assert member.poll(500) == []

    enable(True)
    assert contents(receive(member, 8)) == messages
