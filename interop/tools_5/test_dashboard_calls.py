"""The calls behind the pages of rocketmq-dashboard, made through the library that it uses.

The dashboard itself is in no registry.
"""

import json

from interop.harness.clients import unique_name
from interop.harness.waiting import wait_until


def by_queue(table):
    return {json.loads(queue)["queueId"]: its for queue, its in table["offsetTable"].items()}


def test_the_cluster_page(library, shop):
    assert library.examineBrokerClusterInfo()["clusterAddrTable"] == {"Interop": ["broker-a"]}
    assert "getTransferredTps" in library.fetchBrokerRuntimeStats(shop.broker.address)["table"]
    assert library.getBrokerConfig(shop.broker.address)["brokerName"] == "broker-a"


def test_the_topic_pages(library, shop):
    address, name = shop.broker.address, unique_name("topic")
    form = {"topicName": name, "readQueueNums": 2, "attributes": {"+message.type": "FIFO"}}
    library.createAndUpdateTopicConfig(address, form)
    listed = library.getAllTopicConfig(address, 3000)["topicConfigTable"][name]
    for shown in (listed, library.examineTopicConfig(address, name)):
        assert (shown["readQueueNums"], shown["attributes"]) == (2, {"message.type": "FIFO"})
    assert by_queue(library.examineTopicStats("Orders"))[1]["maxOffset"] == 3
    assert {"audit", "billing"} <= set(library.queryTopicConsumeByWho("Orders")["groupList"])


def test_the_consumer_pages(library, shop):
    address, name = shop.broker.address, unique_name("group")
    form = {"groupName": name, "consumeMessageOrderly": True, "consumeTimeoutMinute": 5}
    library.createAndUpdateSubscriptionGroupConfig(address, form)
    assert library.examineSubscriptionGroupConfig(address, name).items() >= form.items()
    wait_until(lambda: library.examineTopicRouteInfo("%RETRY%audit"), "the route")
    lag = by_queue(library.examineConsumeStats("audit", "Orders"))
    assert [lag[q]["brokerOffset"] - lag[q]["consumerOffset"] for q in (0, 1)] == [2, 3]
    assert library.querySubscription("billing", "Orders")["subString"] == "paid"
    assert library.queryTopicsByConsumer("audit")["topicList"] == ["Orders"]
