"""What outlives a clean stop and a `kill -9`."""

import pytest

from interop.harness.clients import Clients, receive
from interop.harness.marks import clients
from interop.harness.messages import contents, numbered
from interop.harness.waiting import wait_until


@clients("4.9.7", "4.7.1")
@pytest.mark.parametrize(
    ("ending", "flush"), [("stop", "ASYNC_FLUSH"), ("kill", "ASYNC_FLUSH"), ("kill", "SYNC_FLUSH")]
)
def test_messages_and_offsets_outlive_the_broker(lab, kind, driver, group, ending, flush):
    namesrv = lab.namesrv(kind)
    broker = lab.broker(
        kind,
        namesrv,
        flushDiskType=flush,
        # With so long an interval, only the clean stop itself can have saved the offset.
        flushConsumerOffsetInterval=600_000 if ending == "stop" else 200,
        # Small files, so that the log and the queue each span several.
        mappedFileSizeCommitLog=4096,
        mappedFileSizeConsumeQueue=400,
    )
    broker.create_topic("Orders", queues=1)
    queue = broker.queue("Orders")
    *messages, latecomer = numbered("Orders", 61)

    with Clients(driver, namesrv.address) as java:
        producer = java.producer()
        producer.send(messages[0])
        java.consumer("PullConsumer", "Orders", group=group).commit(queue, 1)
        if ending == "kill":
            wait_until(lambda: broker.saved_offsets("Orders", group) == {"0": 1}, "a saved offset")
        results = [producer.send(message) for message in messages[1:]]
        assert {result["sendStatus"] for result in results} == {"SEND_OK"}
        getattr(broker, ending)()
    broker.start()

    with Clients(driver, namesrv.address) as java:
        reader = java.consumer("PullConsumer", "Orders")
        assert [record.message for record in receive(reader, 60)] == messages
        assert reader.view(results[-1]["offsetMsgId"]).message == messages[-1]
        assert java.producer().send(latecomer)["queueOffset"] == 60
        resumed = java.consumer("PushConsumer", "Orders", group=group)
        assert contents(receive(resumed, 60)) == [*messages[1:], latecomer]


def test_running_clients_carry_on_after_the_broker_is_killed(lab, kind, driver):
    namesrv = lab.namesrv(kind)
    broker = lab.broker(kind, namesrv)
    broker.create_topic("Orders")
    before, after = numbered("Orders", 8), numbered("Orders", 8, start=8)
    with Clients(driver, namesrv.address) as java:
        producer = java.producer()
        # A push consumer would sit out the 30 s time-out of the pulls that the kill leaves held.
        consumer = java.consumer("PullConsumer", "Orders")
        producer.sendAsync(before)
        assert contents(receive(consumer, 8)) == before

        broker.kill()
        wait_until(lambda: not namesrv.listed_brokers(), "the name server to drop the broker")
        broker.start()

        producer.sendAsync(after)
        assert contents(receive(consumer, 8)) == after


def test_topics_groups_and_kv_config_outlive_a_kill_of_both_servers(lab, kind, tools, group):
    namesrv = lab.namesrv(kind)
    broker = lab.broker(kind, namesrv)
    with Clients(tools, namesrv.address) as java:
        admin = java.admin()
        broker.create_topic("Orders", queues=3)
        config = {"groupName": group, "retryMaxTimes": 5}
        admin.createAndUpdateSubscriptionGroupConfig(broker.address, config)
        admin.createAndUpdateKvConfig("shop", "region", "east")

    broker.kill()
    namesrv.kill()
    namesrv.start()
    broker.start()

    with Clients(tools, namesrv.address) as java:
        admin = java.admin()
        assert admin.examineTopicRouteInfo("Orders")["queueDatas"][0]["writeQueueNums"] == 3
        assert admin.examineSubscriptionGroupConfig(broker.address, group)["retryMaxTimes"] == 5
        assert admin.getKVConfig("shop", "region") == "east"
