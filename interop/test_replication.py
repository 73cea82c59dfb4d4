"""A pair of which either half may be Apache's."""

from collections import Counter

import pytest

from interop.harness import probe
from interop.harness.clients import Clients, receive
from interop.harness.kinds import Apache
from interop.harness.messages import Message, bodies, numbered
from interop.harness.waiting import wait_until

FILE_BYTES = 64 * 1024
# An Apache slave makes its first report only after one of these intervals.
PAIRED = {"mappedFileSizeCommitLog": FILE_BYTES, "haSendHeartbeatInterval": 500}
SLAVE = {**PAIRED, "brokerRole": "SLAVE", "brokerId": 1}


def large(count, start=0):
    return [Message("Orders", b"%04d" % n + b"." * 3000) for n in range(start, start + count)]


def log_of(broker):
    return {
        path.name: path.read_bytes()
        for path in (broker.store / "commitlog").iterdir()
        if any(path.read_bytes())
    }


def wait_for_slave(producer):
    probing = Message("Probes", b"is a slave there?")
    wait_until(lambda: producer.send(probing)["sendStatus"] == "SEND_OK", "a slave", 60)


@pytest.mark.parametrize("apache_is", ["master", "slave"])
def test_a_pair_replicates_and_its_slave_serves_once_the_master_is_killed(
    lab, kind, tools, apache_is
):
    master_kind, slave_kind = (Apache(), kind) if apache_is == "master" else (kind, Apache())
    namesrv = lab.namesrv(kind)
    master = lab.broker(master_kind, namesrv, brokerRole="SYNC_MASTER", **PAIRED)
    master.create_topic("Orders", 1)
    with Clients(tools, namesrv.address) as java:
        producer = java.producer()
        assert producer.send(large(1)[0])["sendStatus"] == "SLAVE_NOT_AVAILABLE"
        with Clients(tools, namesrv.address) as earlier:
            reader = earlier.consumer("PullConsumer", "Orders", group="billing")
            reader.commit(master.queue("Orders"), 1)
        slave = lab.broker(slave_kind, namesrv, **SLAVE)
        wait_for_slave(producer)
        statuses = Counter(producer.send(message)["sendStatus"] for message in large(99, start=1))
        assert statuses == {"SEND_OK": 99}
        assert len(log_of(master)) > 4
        assert log_of(slave) == log_of(master)
        wait_until(lambda: slave.committed_offset("billing", "Orders") == 1, "the offset's copy")

        # The slave must go on from where it was, and ours first compares its last record.
        slave.stop()
        assert producer.send(large(1, start=100)[0])["sendStatus"] != "SEND_OK"
        slave.start()
        wait_for_slave(producer)
        master.kill()
        wait_until(lambda: namesrv.listed_brokers() == {slave.address}, "the master to go")
        consumer = java.listener("Orders", group="billing")
        assert bodies(receive(consumer, 100)) == [message.body for message in large(100, start=1)]


@pytest.mark.txrocket_only("Apache leaves a promoted slave's consumers where they were")
def test_a_java_consumer_that_read_past_the_slave_misses_nothing_after_a_promotion(
    lab, kind, tools
):
    namesrv = lab.namesrv(kind)
    master = lab.broker(kind, namesrv, **PAIRED)
    slave = lab.broker(kind, namesrv, promotionReadOnlyTime=1000, **SLAVE)
    master.create_topic("Orders", 1)
    with Clients(tools, namesrv.address) as java:
        producer, consumer = java.producer(), java.listener("Orders", group="billing")
        producer.sendBatch(numbered("Orders", 5))
        wait_until(lambda: slave.max_offset("Orders") == 5, "the copies")
        slave.stop()
        producer.sendBatch(numbered("Orders", 5, start=5))
        receive(consumer, 10)
        master.kill()
        slave.reconfigure(brokerRole="ASYNC_MASTER")
        slave.start()
        wait_until(lambda: probe.is_writable(namesrv.address, "Orders"), "the promotion to end")
        after = numbered("Orders", 8, start=10)
        java.producer().sendBatch(after)
        seen = set()
        wanted = {message.body for message in after}
        # Java waits out its held pull, for 30 s, and so comes long after the writes have begun.
        wait_until(lambda: seen.update(bodies(consumer.poll(50))) or seen >= wanted, "all 8", 90)


@pytest.mark.txrocket_only("an Apache slave cannot tell")
def test_a_slave_sees_that_an_apache_master_has_another_log(lab, kind, tools):
    namesrv = lab.namesrv(kind)
    master, slave = lab.broker(kind, namesrv, **PAIRED), lab.broker(kind, namesrv, **SLAVE)
    for _ in range(2):
        master.create_topic("Orders", 1)
        with Clients(tools, namesrv.address) as java:
            java.producer().sendBatch(numbered("Orders", 5))
        wait_until(lambda: slave.max_offset("Orders") == 5, "the copies")
        if master.kind is kind:
            master.kill()
            master = lab.broker(Apache(), namesrv, **PAIRED)
    wait_until(lambda: "diverged" in slave.log_tail(), "the complaint")
    assert slave.max_offset("Orders") == 5
