"""One store, handed between Apache's broker and txrocket's."""

import subprocess

import pytest

from interop.harness import release
from interop.harness.clients import Clients, receive
from interop.harness.kinds import SCRIPTS, Apache, Txrocket
from interop.harness.messages import Message, bodies, contents, numbered
from interop.harness.release import Released
from interop.harness.waiting import now_ms, wait_until
from tests.support.etcd import Etcd
from tests.support.live import LiveClient, replica_status
from txrocket import blocking
from txrocket.wire.names import TABLE_NOTES_TOPIC

pytestmark = pytest.mark.txrocket_only("it runs both kinds itself")

DELAY_S = 4
DECISIONS = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
CONF = {
    # Small files, so that each owner fills some and continues another's.
    "mappedFileSizeCommitLog": 8192,
    "mappedFileSizeConsumeQueue": 400,
    "maxHashSlotNum": 50,
    "maxIndexNum": 70,
    "messageDelayLevel": f"{DELAY_S}s",
    "transactionTimeOut": 1500,
    "transactionCheckInterval": 500,
    "transactionCheckMax": 1000,
    "flushConsumerOffsetInterval": 100,
}


class Store:
    """The folder, and what has been put in it so far."""

    def __init__(self, lab, tools, folder):
        self._lab, self._tools, self.folder = lab, tools, folder
        self.namesrv = lab.namesrv(Txrocket())
        self.sent = []
        self.keys_kept_from = 0  # the first of `sent` that must be found by its key
        self.owed = []  # the bodies that were left waiting for a time or a decision
        self.may_be_early = set()

    def open(self, kind, **keys):
        # 4.7.1 keeps its log in the home directory unless told.
        paths = {"storePathRootDir": self.folder, "storePathCommitLog": self.folder / "commitlog"}
        broker = self._lab.broker(kind, self.namesrv, **paths, **CONF, **keys)
        if not self.sent:
            if "etcdEndpoints" in keys:
                wait_until(lambda: replica_status(broker.address).is_serving, "its election")
            for topic in ("Orders", "Later"):
                broker.create_topic(topic, queues=1)
        return broker

    def allow_for_apaches_recovery(self):
        """After any kill it drops index files for good, and the due times of unsaved delays."""
        self.keys_kept_from = len(self.sent)
        self.may_be_early.add(self.owed[-1])

    def clients(self):
        return Clients(self._tools, self.namesrv.address)


def check_inheritance(store, broker, java, may_repeat):
    reader = java.consumer("PullConsumer", "Orders")
    assert [record.message for record in receive(reader, len(store.sent))] == store.sent
    assert broker.committed_offset("billing", "Orders") == len(store.sent) - 5
    for message in store.sent[store.keys_kept_from :: 7]:
        assert contents(reader.findByKey(message.keys[0], 8, 0, 2**62)) == [message]

    java.transaction_producer("Later", producerGroup="shop").answerChecksWith("COMMIT_MESSAGE")
    later, arrived = java.consumer("PullConsumer", "Later"), []

    def all_came():
        arrived.extend(later.poll(50))
        return set(bodies(arrived)) >= set(store.owed)

    wait_until(all_came, "the delayed and the open")
    arrived += later.poll(1500)
    assert (sorted(set(bodies(arrived))) if may_repeat else bodies(arrived)) == sorted(store.owed)
    for record in arrived:
        if record.body.startswith(b"delayed") and record.body not in store.may_be_early:
            assert record.store_timestamp_ms - record.born_timestamp_ms >= DELAY_S * 1000 - 50


def add_some_of_everything(store, broker, java, must_wait_for_offsets):
    producer, start = java.producer(), len(store.sent)
    for message in numbered("Orders", 30, start):
        assert producer.send(message)["queueOffset"] == len(store.sent)
        store.sent.append(message)
    read_to = len(store.sent) - 5
    java.consumer("PullConsumer", "Orders", group="billing").commit(broker.queue("Orders"), read_to)
    wait_until(lambda: broker.committed_offset("billing", "Orders") == read_to, "the commit")
    if must_wait_for_offsets:
        wait_until(lambda: broker.saved_offsets("Orders", "billing") == {"0": read_to}, "a save")

    transactions = java.transaction_producer("Later", producerGroup="shop")
    transactions.answerChecksWith("UNKNOW")
    decided = broker.max_offset(DECISIONS)
    for decision in ("COMMIT_MESSAGE", "ROLLBACK_MESSAGE", "UNKNOW"):
        transactions.send(Message("Later", b"%s %d" % (decision.encode(), start)), decision)
    wait_until(lambda: broker.max_offset(DECISIONS) >= decided + 2, "both decisions")
    producer.send(Message("Later", b"delayed %d" % start, properties={"DELAY": "1"}))
    store.owed += [b"%s %d" % (word, start) for word in (b"COMMIT_MESSAGE", b"UNKNOW", b"delayed")]


@pytest.fixture
def store(lab, tools, tmp_path):
    return Store(lab, tools, tmp_path / "store")


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("version", ["4.9.7", "4.7.1"])
def test_a_store_moves_over_and_back_and_over_again(store, version, ending):
    # 4.7.1 does not save its progress with delays as it stops.
    may_repeat = ending == "kill" or version == "4.7.1"
    owners = [Apache(version=version), Txrocket()] * 2
    for kind in owners if version == "4.9.7" else owners[:2]:
        broker = store.open(kind)
        if store.sent:
            if ending == "kill" and kind.name == "apache":
                store.allow_for_apaches_recovery()
            with store.clients() as java:
                check_inheritance(store, broker, java, may_repeat)
        with store.clients() as java:
            add_some_of_everything(store, broker, java, must_wait_for_offsets=ending == "kill")
        getattr(broker, ending)()
        if kind.name == "txrocket" and empty_files(broker):  # the kill came as one was created
            broker.start()
            broker.stop()
    assert len(store.sent) >= 60


def empty_files(broker):
    """Of those that Apache's broker wants at their full size."""
    files = (
        path for name in ("commitlog", "consumequeue") for path in (broker.store / name).rglob("0*")
    )
    return [path for path in files if path.is_file() and not path.stat().st_size]


@pytest.mark.without_java
def test_a_start_and_a_stop_complete_a_file_that_a_kill_left_empty(lab):
    broker = lab.broker(Txrocket(), lab.namesrv(Txrocket()))
    with LiveClient(broker.address) as client:
        client.create_topic()
        client.send()
    broker.kill()
    for topic in ("Orders", TABLE_NOTES_TOPIC):
        (folder := broker.store / "consumequeue" / topic / "0").mkdir(parents=True, exist_ok=True)
        (folder / ("0" * 20)).write_bytes(b"")
    broker.start()
    broker.stop()
    assert empty_files(broker) == []


@pytest.mark.parametrize("visitor", [Apache(), Released()], ids=lambda kind: kind.name)
def test_an_elected_masters_store_moves_over_and_back(store, tmp_path, visitor):
    if visitor.name == "released":
        if reason := release.why_unavailable():
            pytest.skip(reason)
        release.unpack()
    with Etcd(tmp_path) as etcd:
        elected = {"etcdEndpoints": etcd.start().endpoints}
        for kind, keys in ((Txrocket(), elected), (visitor, {}), (Txrocket(), elected)):
            broker = store.open(kind, **keys)
            if store.sent and keys:  # it is a new member now, and the only one
                force = ["switchover", "broker-a", "--force", "--yes", "-n", store.namesrv.address]
                subprocess.run([SCRIPTS / "txrocket", *force], check=True)
            if store.sent:
                with store.clients() as java:
                    check_inheritance(store, broker, java, may_repeat=False)
            with store.clients() as java:
                add_some_of_everything(store, broker, java, must_wait_for_offsets=False)
            broker.stop()


@pytest.mark.parametrize("visitor", [Apache(), Released()], ids=lambda kind: kind.name)
def test_a_group_that_pops_loses_nothing_under_a_broker_without_pop(store, visitor):
    if visitor.name == "released":
        if reason := release.why_unavailable():
            pytest.skip(reason)
        release.unpack()
    wanted = store.namesrv.address, "workers", {"Orders": "*"}
    broker = store.open(Txrocket())
    with store.clients() as java:
        store.sent, producer = numbered("Orders", 6), java.producer()
        for message in store.sent:
            producer.send(message)
    with blocking.SimpleConsumer(*wanted, 1, start_from="first") as consumer:
        for message in consumer.receive(5)[::2]:
            consumer.ack(message)
    broker.stop()

    broker = store.open(visitor)
    with blocking.PullConsumer(*wanted) as consumer:
        assert [message.queue_offset for message in consumer.poll(30, 1)] == [1]
    wait_until(lambda: broker.committed_offset("workers", "Orders") == 2, "the commit")
    broker.stop()

    store.open(Txrocket())
    with blocking.SimpleConsumer(*wanted) as consumer:
        left = [*consumer.receive(timeout=30), *consumer.receive(timeout=1)]
    assert sorted(message.queue_offset for message in left) == [3, 5]


def test_apache_reads_past_repaired_damage_and_keeps_timers_for_txrocket(store):
    broker = store.open(Txrocket())
    with store.clients() as java:
        store.sent = numbered("Orders", 20)
        producer = java.producer()
        ids = [producer.send(message)["offsetMsgId"] for message in store.sent]
        due_ms = now_ms() + 3000
        producer.send(Message("Later", b"timed", properties={"TIMER_DELIVER_MS": str(due_ms)}))
    broker.stop()
    with (store.folder / "commitlog" / ("0" * 20)).open("r+b") as log:
        log.seek(int(ids[10][-16:], 16) + 90)
        log.write(b"!")
    subprocess.run([SCRIPTS / "txrocket", "store", "repair", store.folder], check=True)

    broker = store.open(Apache())
    with store.clients() as java:
        records = receive(java.consumer("PullConsumer", "Orders"), 20)
    # The lost message's place repeats its neighbour.
    assert contents(records) == [*store.sent[:10], store.sent[11], *store.sent[11:]]
    wait_until(lambda: now_ms() > due_ms, "the timer's time")
    assert broker.max_offset("Later") == 0
    broker.stop()

    store.open(Txrocket())
    with store.clients() as java:
        assert bodies(receive(java.consumer("PullConsumer", "Later"), 1)) == [b"timed"]
