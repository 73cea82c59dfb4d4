"""The everyday commands of mqadmin 5. It exits with 0 on errors, so each test reads its output."""

import json
import re
import shlex

import pytest

from interop.harness import probe
from interop.harness.clients import receive, unique_name
from interop.harness.messages import Message
from interop.harness.waiting import wait_until
from tests.support.command import value
from txrocket import blocking

PATIENCE_S = 20
STACK_TRACE = r"\n\tat "


class Mqadmin:
    def __init__(self, shop, version):
        self._tool = shop.tools(version).open("Mqadmin")
        self.names = shop.names | {"topic": unique_name("topic"), "group": unique_name("group")}

    def run(self, line):
        words = [word.format(**self.names) for word in shlex.split(line)]
        return self._tool.run([*words, "-n", self.names["namesrv"]])

    def __call__(self, line, *patterns):
        """Again and again, as Apache does much a little later, until all the patterns are found."""
        escaped = {name: re.escape(str(text)) for name, text in self.names.items()}
        printed = []

        def is_as_expected():
            printed.append(self.run(line))
            found = all(re.search(pattern.format(**escaped), printed[-1]) for pattern in patterns)
            return found and not re.search(STACK_TRACE, printed[-1])

        try:
            wait_until(is_as_expected, "the output", PATIENCE_S)
        except TimeoutError:
            pytest.fail(f"mqadmin {line} printed:\n{printed[-1]}", pytrace=False)
        return printed[-1]


@pytest.fixture
def mqadmin(request, shop):
    return Mqadmin(shop, getattr(request, "param", "5.5.1"))


on_both_versions = pytest.mark.parametrize("mqadmin", ["5.5.1", "5.3.3"], indirect=True)


READS = {
    "clusterList": [r"broker-a +0 +{broker} +V\d_\d_\d +[\d.]+\(0,0ms\) +[\d.]+\(0,0ms.* true"],
    "clusterList -m -c Interop": [r"Interop +broker-a +0 +0 +([6-9]|\d\d+) +\d+"],
    "brokerStatus -b {broker}": [r"getTransferredTps +: ", r"brokerActive +: true"],
    "getBrokerConfig -c Interop": [r"brokerName += +broker-a", r"fileReservedTime += +72"],
    "getNamesrvConfig": [r"orderMessageEnable += +false"],
    "statsAll -t Orders": [r"Orders +audit +5 ", r"Orders +billing +0 "],
    "topicList": [r"(?m)^Orders$", r"(?m)^%RETRY%billing$"],
    "topicList -c": [r"Interop +Orders +billing", r"Interop +Orders +audit"],
    "topicRoute -t Orders": [r'"readQueueNums": ?2', "{broker}"],
    "topicRoute -t Orders -l": [r"Interop +broker-a +\S+{broker}\S+ +2 +2 +6"],
    "topicStatus -t Orders": [r"broker-a +0 +0 +3 +20\d\d-", r"broker-a +1 +0 +3 +20\d\d-"],
    "topicStatus -t Orders -c Interop": [r"broker-a +1 +0 +3 +20\d\d-"],
    "topicClusterList -t Orders": ["Interop"],
    "allocateMQ -t Orders -i 10.0.0.1,10.0.0.2": [r'"10.0.0.2":\[\{{"brokerName":"broker-a"'],
    "consumerProgress -g audit": [
        r"Orders +broker-a +0 +3 +1 +2 +0 ",
        "Diff Total: 5",
        "Inflight Total: 0",
    ],
    "consumerProgress -g audit -t Orders -c Interop": ["Diff Total: 5"],
    "consumerProgress -g billing -s true": [r"Orders +broker-a +1 +3 +3 +127.0.0.1\S* +0 +0 "],
    "consumerProgress": [r"billing +1 +V5_3_3 +PUSH +CLUSTERING +\d+ +0"],
    "consumerConnection -g billing": [r"{client} +127.0.0.1:\d+ +JAVA +V5_3_3", r"Orders +paid"],
    "consumerConnection -g billing -b {broker}": ["CONSUME_PASSIVELY"],
    "consumerStatus -g billing -i {client} -s": [r"Orders +broker-a +1 +3", "Consumer jstack"],
    "getConsumerConfig -g billing": [r"retryMaxTimes += +16", r"consumeMessageOrderly += +false"],
    "producerConnection -g shop -t Orders": [r"127.0.0.1@\S+ +127.0.0.1:\d+ +JAVA +V5_3_3"],
    "producer -b {broker}": [r"producer group \(shop\) instance : clientId=127.0.0.1@"],
    "queryMsgById -t Orders -i {offset_id} -f UTF-8": [
        r"Keys: +\[key-0\]",
        r"Message Body: +order 0",
        r"consumerGroup=billing, trackType=CONSUMED,",
    ],
    "queryMsgByKey -t Orders -k key-0 -b 0 -m 5": [r"{id} +0 +0"],
    "queryMsgByUniqueKey -t Orders -i {id} -a": [r"Tags: +\[paid\]", r"Queue Offset: +0"],
    "queryMsgByOffset -t Orders -b broker-a -i 1 -o 2": [r"Keys: +\[key-5\]"],
    "queryMsgTraceById -i {id}": [r"Pub +shop .* success"],
    "queryCq -t Orders -q 0 -i 1 -c 2 -b {broker} -g billing": [r"max: 3, min: 0", "idx: 2"],
    "printMsg -t Orders -s paid -b 0": ["BODY: order 0", "BODY: order 5"],
    "printMsgByQueue -t Orders -a broker-a -i 1 -p true -d true": [
        "(?s)BODY: order 1.*BODY: order 3.*BODY: order 5"
    ],
    "consumeMessage -t Orders -b broker-a -i 0 -o 1 -c 1": ["Consume ok", "BODY: order 2"],
}


@pytest.mark.parametrize("line", READS)
def test_a_command_that_only_reads(mqadmin, line):
    mqadmin(line, *READS[line])


@pytest.mark.parametrize("mqadmin", ["5.3.3"], indirect=True)
@pytest.mark.parametrize(
    "line", ["clusterList", "topicStatus -t Orders", "consumerProgress -g audit"]
)
def test_the_older_version_shows_offsets_and_lag(mqadmin, line):
    mqadmin(line, *READS[line])


def test_a_topic_keeps_its_type_until_that_is_changed(mqadmin, shop, library):
    def attributes():
        return library.examineTopicConfig(shop.broker.address, mqadmin.names["topic"])["attributes"]

    mqadmin("updateTopic -t {topic} -c Interop -r 3 -w 3 -a +message.type=FIFO", "success")
    mqadmin("updateTopic -t {topic} -b {broker} -r 4 -w 4", "success")
    mqadmin("topicRoute -t {topic}", '"writeQueueNums": ?4')
    assert attributes() == {"message.type": "FIFO"}
    mqadmin("updateTopic -t {topic} -c Interop -a +message.type=DELAY", "success")
    assert attributes() == {"message.type": "DELAY"}
    assert "colour" in mqadmin.run("updateTopic -t {topic} -c Interop -a +colour=red")
    mqadmin("updateTopicPerm -t {topic} -c Interop -p 4", "update topic perm from 6 to 4")
    assert attributes() == {"message.type": "DELAY"}
    mqadmin("deleteTopic -t {topic} -c Interop", "from NameServer success")
    assert mqadmin.names["topic"] not in mqadmin("topicList", "Orders")


def test_a_fifo_group_with_delays_of_its_own(mqadmin):
    mqadmin.names["policy"] = '{"type":"CUSTOMIZED","customizedRetryPolicy":{"next":[100,2000]}}'
    mqadmin("updateSubGroup -g {group} -c Interop -o true -r 3 -p {policy}", "success")
    mqadmin(
        "getConsumerConfig -g {group}",
        r"consumeMessageOrderly += +true",
        r"retryMaxTimes += +3",
        r"next=\[100, 2000\]",
    )


def test_lists_of_topics_and_groups(mqadmin, shop):
    topic, group, folder = (mqadmin.names[name] for name in ("topic", "group", "folder"))
    delayed = {"topicName": topic, "readQueueNums": 2, "attributes": {"+message.type": "DELAY"}}
    (folder / "topics").write_text(json.dumps([delayed, {"topicName": f"{topic}-2"}]))
    (folder / "groups").write_text(json.dumps([{"groupName": group, "retryMaxTimes": 2}]))
    mqadmin("updateTopicList -c Interop -f {folder}/topics", "success")
    mqadmin("updateSubGroupList -b {broker} -f {folder}/groups", "success")
    mqadmin("exportMetadata -c Interop -f {folder}", "success")
    metadata = json.loads((folder / "metadata.json").read_text())
    assert metadata["topicConfigTable"][topic]["attributes"] == {"message.type": "DELAY"}
    assert metadata["topicConfigTable"][f"{topic}-2"]["readQueueNums"] == 16
    assert metadata["subscriptionGroupTable"][group]["retryMaxTimes"] == 2


@on_both_versions
def test_an_offline_group_is_moved_and_deleted(mqadmin, shop):
    def offsets():
        return [shop.broker.committed_offset(mqadmin.names["group"], "Orders", q) for q in (0, 1)]

    mqadmin("updateSubGroup -g {group} -c Interop", "success")
    mqadmin("skipAccumulatedMessage -g {group} -t Orders", r"broker-a +1 +3")
    assert offsets() == [3, 3]
    mqadmin("resetOffsetByTime -g {group} -t Orders -s 1 -b {broker} -q 1 -o 2", "offset to 2")
    assert offsets() == [3, 2]
    mqadmin("consumerProgress -g {group} -t Orders", "Diff Total: 1")
    mqadmin("resetOffsetByTime -g {group} -t Orders -s 1000", r"broker-a +0 +0")
    assert offsets() == [0, 0]
    mqadmin("resetOffsetByTime -g {group} -t Orders -s now", r"broker-a +1 +3")
    assert offsets() == [3, 3]
    mqadmin("deleteSubGroup -g {group} -b {broker} -r true", "delete subscription group")
    assert mqadmin.names["group"] not in probe.groups(shop.broker.address)
    assert mqadmin.names["group"] not in mqadmin("topicList -c", "Orders +billing")


def test_one_queue_of_a_running_consumer_is_replayed(mqadmin, shop):
    """With our consumer, as Java's pauses for 10 s and more when it is moved."""
    topic, group, broker, got = mqadmin.names["topic"], mqadmin.names["group"], shop.broker, []
    broker.create_topic(topic, 2)
    for number in range(6):
        shop.producer.send(Message(topic, b"%d" % number), broker.queue(topic, number % 2))
    wanted = shop.names["namesrv"], group, {topic: "*"}
    with blocking.PushConsumer(*wanted, got.append, start_from="first"):
        wait_until(lambda: len(got) == 6, "the messages")
        mqadmin("resetOffsetByTime -g {group} -t {topic} -s 1 -b {broker} -q 1 -o 2", "offset to 2")
        wait_until(lambda: len(got) > 6, "the replay", 60)
    assert [each.body for each in got[6:]] == [b"5"]


def test_sending_and_handing_a_message_to_a_consumer(mqadmin, shop):
    shop.broker.create_topic(mqadmin.names["topic"], 2)
    mqadmin("sendMessage -t {topic} -p hello -k k -c tag -b broker-a -i 1", r"broker-a +1 +SEND_OK")
    mqadmin("queryMsgById -t Orders -i {offset_id} -g billing -d {client}", "=CR_SUCCESS")
    assert [each.body for each in receive(shop.consumer, 1)] == [b"order 0"]


def test_settings_and_write_permission(mqadmin):
    mqadmin("updateBrokerConfig -c Interop -k transactionCheckMax -v 9", "success")
    mqadmin("getBrokerConfig -b {broker}", r"transactionCheckMax += +9")
    mqadmin("wipeWritePerm -b broker-a", r"wipe write perm of broker\[broker-a\] .* OK, \d+")
    mqadmin("addWritePerm -b broker-a", r"add write perm of broker\[broker-a\] .* OK, \d+")
    mqadmin("topicRoute -t Orders", '"perm": ?6')


@pytest.mark.txrocket_only("Apache has these")
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("updateTopic -t {topic} -c Interop -a +cleanup.policy=COMPACTION", "not compacted"),
        ("listUser -b {broker}", "request code 3005 is not supported"),
        ("haStatus -b {broker}", "request code 907 is not supported"),
    ],
)
def test_what_we_lack_is_refused(mqadmin, line, reason):
    assert reason in mqadmin.run(line)


def test_our_own_commands_make_what_mqadmin_reads(mqadmin, shop, library):
    topic, group, namesrv = (mqadmin.names[name] for name in ("topic", "group", "namesrv"))
    value(f"topic create {topic} --message-type FIFO -n {namesrv}")
    value(f"topic update {topic} --queues 9 -n {namesrv}")
    assert value(f"topic show {topic} -n {namesrv}")["message_type"] == "FIFO"
    assert library.examineTopicConfig(shop.broker.address, topic)["readQueueNums"] == 9
    value(f"group create {group} --fifo -n {namesrv}")
    with blocking.Admin(namesrv) as admin:
        admin.create_group(group, max_retries=4)
    mqadmin("getConsumerConfig -g {group}", r"Orderly += +true", r"retryMaxTimes += +4")
    assert value(f"cluster -n {namesrv}")[0]["out_per_s"] >= 0
