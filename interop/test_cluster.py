"""What the admin tools learn from, and change in, the name server and the broker's config."""

from interop.harness.clients import unique_name
from interop.harness.codes import Code, refused_with

READ, WRITE = 4, 2


def test_cluster_info(admin, broker):
    info = admin.examineBrokerClusterInfo()
    assert info["clusterAddrTable"] == {broker.cluster_name: [broker.broker_name]}
    listed = info["brokerAddrTable"][broker.broker_name]
    assert (listed["cluster"], listed["brokerAddrs"]) == (
        broker.cluster_name,
        {"0": broker.address},
    )


def test_a_route_names_the_broker(admin, broker, topic):
    [listed] = admin.examineTopicRouteInfo(topic)["brokerDatas"]
    assert listed["brokerName"] == broker.broker_name
    assert listed["brokerAddrs"] == {"0": broker.address}


def test_an_unknown_topic_has_no_route(admin):
    with refused_with(Code.TOPIC_NOT_EXIST):
        admin.examineTopicRouteInfo(unique_name("unknown"))


def test_topic_lists(admin, broker, topic):
    expected = {topic, "TBW102", broker.cluster_name, broker.broker_name}
    assert expected <= set(admin.fetchAllTopicList()["topicList"])
    assert expected <= set(admin.fetchTopicsByCLuster(broker.cluster_name)["topicList"])
    assert expected <= set(admin.getAllTopicConfig(broker.address, 5000)["topicConfigTable"])
    assert admin.fetchTopicsByCLuster("Elsewhere")["topicList"] == []


def test_kv_config(admin):
    namespace = unique_name("namespace")
    with refused_with(Code.QUERY_NOT_FOUND):
        admin.getKVListByNamespace(namespace)

    for key, value in [("colour", "red"), ("地区", "华东"), ("colour", "blue")]:
        admin.createAndUpdateKvConfig(namespace, key, value)
    assert admin.getKVConfig(namespace, "colour") == "blue"
    assert admin.getKVListByNamespace(namespace)["table"] == {"colour": "blue", "地区": "华东"}

    admin.deleteKvConfig(namespace, "colour")
    with refused_with(Code.QUERY_NOT_FOUND):
        admin.getKVConfig(namespace, "colour")


def test_wipe_and_add_write_permission(admin, namesrv, broker, topic):
    def permission():
        return admin.examineTopicRouteInfo(topic)["queueDatas"][0]["perm"]

    wiped = admin.wipeWritePermOfBroker(namesrv.address, broker.broker_name)
    try:
        assert permission() == READ
    finally:
        added = admin.addWritePermOfBroker(namesrv.address, broker.broker_name)
    assert permission() == READ | WRITE
    assert wiped == added == len(admin.fetchAllTopicList()["topicList"])


def test_broker_config_reads_back(admin, namesrv, broker):
    expected = {
        "brokerName": broker.broker_name,
        "brokerClusterName": broker.cluster_name,
        "listenPort": str(broker.port),
        "namesrvAddr": namesrv.address,
        "storePathRootDir": str(broker.store),
        "flushConsumerOffsetInterval": "750",
        # Defaults, which the conf file does not mention.
        "brokerId": "0",
        "brokerRole": "ASYNC_MASTER",
        "autoCreateTopicEnable": "true",
        "maxMessageSize": "4194304",
    }
    config = admin.getBrokerConfig(broker.address)
    assert {key: config.get(key) for key in expected} == expected
