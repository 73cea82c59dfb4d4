"""Every sub-command of mqadmin that ends by itself. It exits with 0 on errors, so each test
reads what it prints.
"""

import json
import re
import shlex
from pathlib import Path

import pytest

from interop.harness.clients import Clients, receive
from interop.harness.driver import TOOLS_VERSION
from interop.harness.lab import Lab
from interop.harness.shop import open_shop
from interop.harness.waiting import wait_until
from tests.support.acl import RULES, write_rules

PATIENCE_S = 75  # Apache has some figures only after its first minute
ENDLESS = {"startMonitoring", "clusterRT"}


@pytest.fixture(scope="module")
def shop(kind, tools, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("mqadmin")) as lab:
        namesrv = lab.namesrv(kind)
        broker = lab.broker(kind, namesrv, start=False, aclEnable=True, traceTopicEnable=True)
        write_rules(broker.folder, RULES.replace("Addresses:", "Addresses: [127.0.0.1]"))
        broker.start()
        shop = open_shop(lab, broker, tools)
        shop.tool = lab.driver(TOOLS_VERSION).open("Mqadmin")
        yield shop
        lab.check_logs()


@pytest.fixture
def mqadmin(shop):
    def run(line, *patterns):
        """Again and again, as Apache does much a little later, until all the patterns are found."""
        arguments = [*shlex.split(line.format(**shop.names)), "-n", shop.names["namesrv"]]
        escaped = {name: re.escape(str(text)) for name, text in shop.names.items()}
        printed = []

        def is_as_expected():
            printed[:] = [shop.tool.run(arguments)]
            found = all(re.search(pattern.format(**escaped), printed[0]) for pattern in patterns)
            return found and "Exception:" not in printed[0]

        try:
            wait_until(is_as_expected, "the output", PATIENCE_S)
        except TimeoutError:
            pytest.fail(f"mqadmin {line} printed:\n{printed[0]}", pytrace=False)
        return printed[0]

    return run


READS = {
    "clusterList": [r"broker-a +0 +{broker} +V4_9_7( +[\d.]+\(0,0ms\)){{2}} +0 +[\d.]+ +0\.\d+"],
    "clusterList -m": [r"Interop +broker-a +0 +0 +([6-9]|\d\d+) +6"],
    "brokerStatus -b {broker}": [r"brokerVersionDesc +: V4_9_7", r"msgGetTotalTodayNow +: 6\n"],
    "brokerConsumeStats -b {broker}": [
        r"Orders +billing +broker-a +0 +3 +3 +0 ",
        r"Orders +audit +broker-a +0 +3 +1 +2 ",
        "Diff Total: 5",
    ],
    "statsAll -t Orders": [r"Orders +audit +5 ", r"Orders +billing +0 +[\d.]+ +[\d.]+ +6 +6"],
    "getBrokerConfig -b {broker}": [r"brokerName += +broker-a", r"fileReservedTime += +72"],
    "getNamesrvConfig": [r"orderMessageEnable += +false"],
    "topicList": [r"(?m)^Orders$", r"(?m)^%RETRY%billing$"],
    "topicList -c": [r"Interop +Orders +billing", r"Interop +Orders +audit"],
    "topicRoute -t Orders": [r'"readQueueNums":2', "{broker}"],
    "topicStatus -t Orders": [r"broker-a +0 +0 +3 +20\d\d-", r"broker-a +1 +0 +3 +20\d\d-"],
    "topicClusterList -t Orders": ["Interop"],
    "allocateMQ -t Orders -i 10.0.0.1,10.0.0.2": [r'"10.0.0.2":\[\{{"brokerName":"broker-a"'],
    "consumerProgress -g audit": [r"Orders +broker-a +0 +3 +1 +2 ", "Diff Total: 5"],
    "consumerProgress -g billing -s true": [r"Orders +broker-a +1 +3 +3 +127.0.0.1 +0 "],
    "consumerProgress": [r"billing +1 +V4_9_7 +PUSH +CLUSTERING +\d+ +0"],
    "consumerConnection -g billing": [
        r"{client} +127.0.0.1:\d+ +JAVA +V4_9_7",
        r"Orders +paid",
        "CONSUME_PASSIVELY",
    ],
    "consumerStatus -g billing -i {client}": ["PROP_CONSUME_TYPE", r"Orders +broker-a +1 +3"],
    "getConsumerConfig -g billing": [r"groupName += +billing", r"retryMaxTimes += +16"],
    "producerConnection -g shop -t Orders": [r"127.0.0.1@\S+ +127.0.0.1:\d+ +JAVA +V4_9_7"],
    "producer -b {broker}": [
        r"producer group \(shop\) instance : clientId=127.0.0.1@.*remoteIP=/127.0.0.1:\d+"
    ],
    "queryMsgById -i {offset_id}": [
        r"Topic: +Orders",
        r"Keys: +\[key-0\]",
        r"consumerGroup=billing, trackType=CONSUMED,",
        r"consumerGroup=audit, trackType=NOT_ONLINE",
    ],
    "queryMsgByKey -t Orders -k key-0": [r"{id} +0 +0"],
    "queryMsgByUniqueKey -t Orders -i {id}": [r"Tags: +\[paid\]", r"Queue Offset: +0"],
    "queryMsgByOffset -t Orders -b broker-a -i 1 -o 2": [r"Keys: +\[key-5\]"],
    "queryMsgTraceById -i {id}": [r"Pub +shop .* success"],
    "queryCq -t Orders -q 0 -i 1 -c 2 -b {broker} -g billing": [
        r'"subString":"paid"',
        r"max: 3, min: 0",
        r"idx: 2\n.*physicSize=\d+, tagsCode=3433164",
    ],
    "printMsg -t Orders": ["BODY: order 0", "BODY: order 5"],
    "printMsgByQueue -t Orders -a broker-a -i 1 -p true -d true": [
        "(?s)BODY: order 1.*BODY: order 3.*BODY: order 5"
    ],
    "consumeMessage -t Orders -b broker-a -i 0 -o 1 -c 1": ["Consume ok", "BODY: order 2"],
    "getAclConfig -b {broker}": [r"accessKey +: shop-app", r"topicPerms +: \[Orders=PUB\|SUB"],
    "clusterAclConfigVersion -b {broker}": [r"Interop +broker-a +{broker} +\S+plain_acl.yml +\d+ "],
}


@pytest.mark.parametrize("line", READS)
def test_a_command_that_only_reads(mqadmin, line):
    mqadmin(line, *READS[line])


def test_the_runtime_table_has_all_that_the_exporter_parses(mqadmin):
    printed = mqadmin("brokerStatus -c Interop", r"putMessageDistributeTime +: \[")
    table = dict(re.findall(r"(?m)^\S+ +(\S+?) *: (.*)$", printed))
    whole_numbers = """
        msgPutTotalTodayNow msgGetTotalTodayNow msgPutTotalTodayMorning msgGetTotalTodayMorning
        msgPutTotalYesterdayMorning msgGetTotalYesterdayMorning sendThreadPoolQueueSize
        pullThreadPoolQueueSize queryThreadPoolQueueSize sendThreadPoolQueueCapacity
        pullThreadPoolQueueCapacity queryThreadPoolQueueCapacity
        sendThreadPoolQueueHeadWaitTimeMills
        pullThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueHeadWaitTimeMills bootTimestamp
        commitLogMinOffset commitLogMaxOffset dispatchMaxBuffer dispatchBehindBytes brokerVersion
        pageCacheLockTimeMills getMessageEntireTimeMax putMessageEntireTimeMax putMessageTimesTotal
        putMessageSizeTotal startAcceptSendRequestTimeStamp earliestMessageTimeStamp
        remainTransientStoreBufferNumbs putMessageFailedTimes
    """
    fractions = (
        "commitLogDiskRatio consumeQueueDiskRatio putMessageAverageSize putLatency99 putLatency999"
    )
    rates = "putTps getFoundTps getMissTps getTotalTps getTransferedTps"
    shapes = {
        **dict.fromkeys(whole_numbers.split(), r"-1|\d+"),
        **dict.fromkeys(fractions.split(), r"\d+\.\d+"),
        **dict.fromkeys(rates.split(), r"[\d.]+ [\d.]* [\d.]*"),
        "putMessageDistributeTime": r"\[<=0ms\]:\d+ (\[\S+\]:\d+ ){12}",
        "commitLogDirCapacity": r"Total : [\d.]+ .iB, Free : [\d.]+ .iB\.",
        "remainHowManyDataToFlush": r"[\d.]+ (B|.iB)",
        "runtime": r"\[ 0 days, 0 hours, \d+ minutes, \d+ seconds \]",
    }
    assert {
        key: table.get(key) for key in shapes if not re.fullmatch(shapes[key], table.get(key, "?"))
    } == {}


def test_exports(mqadmin, shop):
    def exported(command, name):
        mqadmin(command + " -c Interop -f {folder}", "success")
        return json.loads((shop.broker.folder / f"{name}.json").read_text())

    metadata = exported("exportMetadata", "metadata")
    assert metadata["topicConfigTable"]["Orders"]["readQueueNums"] == 2
    assert "billing" in metadata["subscriptionGroupTable"]
    configs = exported("exportConfigs", "configs")
    assert configs["brokerConfigs"]["broker-a"]["brokerRole"] == "ASYNC_MASTER"
    report = exported("exportMetrics", "metrics")["evaluateReport"]["broker-a"]
    assert report["runtimeVersion"]["clientInfo"] == ["JAVA%V4_9_7"]
    assert float(report["runtimeQuota"]["messageAverageSize"]) > 100


def test_topics_are_made_changed_and_deleted(mqadmin):
    mqadmin("updateTopic -t Refunds -c Interop -r 3 -w 3", "create topic to {broker} success")
    mqadmin("topicRoute -t Refunds", '"writeQueueNums":3')
    mqadmin("updateTopicPerm -t Refunds -c Interop -p 4", "update topic perm from 6 to 4")
    mqadmin("topicRoute -t Refunds", '"perm":4')
    mqadmin("deleteTopic -t Refunds -c Interop", r"from NameServer success")
    assert "Refunds" not in mqadmin("topicList", "Orders")


def test_groups_are_made_moved_and_deleted(mqadmin):
    mqadmin(
        "updateSubGroup -g heir -c Interop -r 3", "create subscription group to {broker} success"
    )
    mqadmin("getConsumerConfig -g heir", r"retryMaxTimes += +3")
    mqadmin("updateTopic -t %RETRY%heir -c Interop -r 1 -w 1", "success")
    mqadmin("cloneGroupOffset -s billing -d heir -t Orders", "clone group offset success")
    mqadmin("consumerProgress -g heir", "Orders", "Diff Total: 0")
    mqadmin("resetOffsetByTime -g heir -t Orders -s 1000", r"broker-a +0 +3 +\d +0 +0")
    mqadmin("consumerProgress -g heir", "Diff Total: 6")
    mqadmin("skipAccumulatedMessage -g heir -t Orders", r"broker-a +1 +3 +\d +3 +3")
    mqadmin("consumerProgress -g heir", "Orders", "Diff Total: 0")
    mqadmin(
        "deleteSubGroup -g heir -c Interop -r true", "delete subscription group .heir. from broker"
    )
    assert "heir" not in mqadmin("brokerConsumeStats -b {broker}", "billing")


def test_an_online_consumer_is_given_a_message_directly(mqadmin, shop):
    mqadmin("queryMsgById -i {offset_id} -g billing -d {client}", "consumeResult=CR_SUCCESS")
    assert [each.body for each in receive(shop.consumer, 1)] == [b"order 0"]


def test_the_library_compares_and_copies_offsets(tools, shop):
    with Clients(tools, shop.names["namesrv"]) as java:
        admin = java.admin()
        [offsets] = admin.getConsumeStatus("Orders", "billing", "").values()
        assert list(offsets.values()) == [3, 3]
        spans = admin.queryConsumeTimeSpan("Orders", "audit")
        assert all(
            span["minTimeStamp"] <= span["maxTimeStamp"] and span["delayTime"] > 0 for span in spans
        )
        assert len(spans) == 2


def test_sending(mqadmin):
    mqadmin("updateTopic -t Probes -c Interop -r 2 -w 2", "success")
    mqadmin("topicRoute -t Probes", "broker-a")
    mqadmin("sendMessage -t Probes -p hello -k k -c tag -b broker-a -i 1", r"broker-a +1 +SEND_OK")
    mqadmin("checkMsgSendRT -t Probes -a 3", r"broker-a +[01] +true", "Avg RT")
    mqadmin("sendMsgStatus -b broker-a -c 2", "sendStatus=SEND_OK")


def test_settings_change_at_once_and_are_saved(mqadmin, shop):
    mqadmin(
        "updateBrokerConfig -b {broker} -k fileReservedTime -v 96", "update broker config success"
    )
    mqadmin("getBrokerConfig -c Interop", r"fileReservedTime += +96")
    assert "fileReservedTime=96" in (shop.broker.folder / "broker.conf").read_text()
    for permission in (4, 6):
        mqadmin(f"updateBrokerConfig -c Interop -k brokerPermission -v {permission}", "success")
        mqadmin("topicRoute -t Orders", f'"perm":{permission}')
    mqadmin("wipeWritePerm -b broker-a", r"wipe write perm of broker\[broker-a\] .* OK, \d+")
    mqadmin("topicRoute -t Orders", '"perm":4')
    mqadmin("addWritePerm -b broker-a", r"add write perm of broker\[broker-a\] .* OK, \d+")
    mqadmin("topicRoute -t Orders", '"perm":6')


@pytest.mark.txrocket_only("Apache has no quotas")
def test_a_quota_is_set_and_saved(mqadmin, shop):
    mqadmin("updateBrokerConfig -b {broker} -k topicSendQuotas -v Slow:5;Slower:1", "success")
    mqadmin("getBrokerConfig -c Interop", "topicSendQuotas += +Slow:5;Slower:1")
    assert "topicSendQuotas=Slow:5;Slower:1" in (shop.broker.folder / "broker.conf").read_text()


def test_the_key_value_config_orders_a_topic(mqadmin):
    mqadmin(
        "updateNamesrvConfig -k orderMessageEnable -v true", "update name server config success"
    )
    mqadmin("updateKvConfig -s ORDER_TOPIC_CONFIG -k Orders -v broker-a:1", "success")
    mqadmin("topicRoute -t Orders", '"orderTopicConf":"broker-a:1"')
    mqadmin("updateOrderConf -t Orders -m put -v broker-a:2", "update orderConf success")
    mqadmin("updateOrderConf -t Orders -m get", r"orderConf=\[broker-a:2\]")
    mqadmin("deleteKvConfig -s ORDER_TOPIC_CONFIG -k Orders", "success")
    assert "orderTopicConf" not in mqadmin("topicRoute -t Orders", "broker-a")


def test_accounts(mqadmin):
    mqadmin("updateAclConfig -b {broker} -a newcomer -s a-new-secret -t Orders=SUB", "success")
    mqadmin("updateGlobalWhiteAddr -c Interop -g 127.0.0.1,10.1.*.*", "success")
    mqadmin("getAclConfig -c Interop", r"accessKey +: newcomer", r"\[127.0.0.1, 10.1.\*.\*\]")
    mqadmin("deleteAclConfig -b {broker} -a newcomer", "success")
    assert "newcomer" not in mqadmin("getAclConfig -b {broker}", "shop-app")


@pytest.mark.parametrize("line", ["cleanExpiredCQ", "cleanUnusedTopic", "deleteExpiredCommitLog"])
def test_a_clean_up_leaves_what_is_in_use(mqadmin, line):
    mqadmin(line + " -b {broker}", "^success$")
    mqadmin("topicStatus -t Orders", r"broker-a +0 +0 +3 ")


def test_none_is_left_out(shop):
    source = Path(__file__).read_text()
    named = {name for name in shop.tool.commands() if re.search(f'"{name}[ "]', source)}
    assert set(shop.tool.commands()) - named - ENDLESS == set()
