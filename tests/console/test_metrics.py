"""The cluster's metrics, and each server's own."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest

from tests.support.console import fetch, scrape
from tests.support.live import TXROCKET, LiveBroker, LiveClient, wait_until
from tests.support.world.replica_set import World
from txrocket import Message
from txrocket.broker.metrics import prometheus
from txrocket.runtime.disk import DiskUsage, OsDisk
from txrocket.testing import Cluster
from txrocket.wire import fastjson, requests
from txrocket.wire.frames import response


def test_a_scrape_has_the_figures_of_that_moment(console, running, producer, kill_one):
    kill_one()
    producer.send_batch([Message("Orders", "x")] * 5)
    value = scrape(console)
    assert value("rocketmq_producer_offset", broker="broker-a", topic="Orders") == 6
    assert value("rocketmq_consumer_offset", group="billing", topic="Orders") == 1
    assert value("rocketmq_group_diff", group="billing", countOfOnlineConsumers="0") == 5
    assert value("rocketmq_group_dlqdiff", group="billing", msgModel="1") == 1
    assert value("rocketmq_group_get_latency_by_storetime", topic="Orders") > 0
    assert value("rocketmq_brokeruntime_msg_put_total_today_now", des="V4_9_7") == 7
    assert value("rocketmq_brokeruntime_pmdt_10stomore") == 0
    producer.send(Message("Orders", "x"))
    assert scrape(console)("rocketmq_producer_offset", topic="Orders") == 7


def test_a_consumers_own_words_stay_inside_their_labels(console, rocketmq, running):
    def answer_once():
        status = {"statusTable": {nasty: {"consumeFailedMsgs": 3}}}
        asked = client.await_request(requests.ReportStatus.code)
        client.answer(asked, response(fastjson.encode(status)))

    nasty, client = 'a"} 1\nrocketmq_fake{b="\\', running(LiveClient(rocketmq.brokers["broker-a"]))
    client.join(client_id=nasty)
    with ThreadPoolExecutor() as threads:
        threads.submit(answer_once)
        value = scrape(console)
    assert value("rocketmq_client_consume_fail_msg_count", clientId=nasty, topic=nasty) == 3
    assert value("rocketmq_fake") is None


def test_a_broker_that_does_not_answer_is_down(console, rocketmq):
    assert scrape(console)("rocketmq_broker_up") == 1
    rocketmq.faults.fail(kind="get_summary")
    assert scrape(console)("rocketmq_broker_up") == 0


def own_address(log):
    return "http://127.0.0.1:" + re.search(r"health on port (\d+)", log)[1]


def test_a_broker_serves_its_own(tmp_path):
    with LiveBroker(tmp_path, tmp_path / "log", metricsPort=0) as broker:
        broker.start()
        broker.connect().send_numbered(3)
        url = own_address(broker.log.read_text())
        wait_until(lambda: scrape(url)("txrocket_reactor_lag_seconds_count"))
        value = scrape(url)
        assert value("txrocket_send_seconds_bucket", le="+Inf") == 3
        assert value("txrocket_stored_messages_total") == 3
        assert min(value("txrocket_fsync_seconds_count"), value("txrocket_connections")) >= 1
        assert (fetch(f"{url}/health")[::2], fetch(f"{url}/").status) == ((200, "ok\n"), 404)
        for method in ("GET", "HEAD", "OPTIONS"):
            with urlopen(Request(f"{url}/master", method=method)) as answer:
                assert answer.status == 200
        broker.stop()


def test_a_slave_is_not_the_master(tmp_path):
    keys = {"metricsPort": 0, "brokerRole": "SLAVE", "brokerId": 1}
    with LiveBroker(tmp_path, tmp_path / "log", **keys) as broker:
        broker.start()
        url = own_address(broker.log.read_text())
        assert (fetch(f"{url}/master").status, scrape(url)("txrocket_master")) == (503, 0)
        broker.stop()


def own_figures(member):
    return {s.name: s.value for each in prometheus.collect(member.broker) for s in each.samples}


def test_the_members_of_a_set_tell_of_an_election_and_of_etcd():
    world = World(minInSyncReplicas=2).start()
    epoch = own_figures(world.master())["txrocket_epoch"]
    elections = {m: own_figures(m)["txrocket_elections_total"] for m in world.members}
    world.master().kill()
    world.settle()
    master = world.master()
    (replica,) = (member for member in world.replicas() if member.is_up)
    world.advance(2)
    for member in (master, replica):
        expected = {"master": member is master, "epoch": epoch + 1, "in_sync": 1, "etcd_up": 1}
        expected |= {"in_sync_replicas": 2, "min_in_sync_replicas": 2, "uncommitted_bytes": 0}
        expected |= {"elections_total": elections[member] + 1}
        assert {name: own_figures(member)[f"txrocket_{name}"] for name in expected} == expected
        assert prometheus.complaint(member.broker) is None
    world.etcd.is_down = True
    world.advance(5)
    assert own_figures(replica)["txrocket_etcd_up"] == 0
    master.kill()
    world.advance(5)
    assert "etcd does not answer" in prometheus.complaint(replica.broker)


def test_a_full_disk_is_bad_health(monkeypatch, log):
    monkeypatch.setattr(OsDisk, "usage", lambda *_: DiskUsage(2**30, 1))
    with Cluster(settings={"metricsPort": 0, "diskMinFreeBytes": 2}):
        answer = fetch(own_address("\n".join(log.lines("info"))) + "/health")
    assert (answer.status, "MiB free" in answer.text) == (503, True)


def test_a_name_server_serves_its_own(tmp_path):
    command = [TXROCKET.with_name("twistd"), "-n", "rocket-namesrv"]
    command += ["--set=listenPort=0", "--set=metricsPort=0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = own_address(next(line for line in process.stdout if "health" in line))
            assert scrape(url)("txrocket_registered_brokers") == 0
        finally:
            process.terminate()


@pytest.mark.rocketmq(replicas=3)
def test_the_console_shows_a_set_after_an_election(console, rocketmq):
    dead, master = rocketmq.brokers["broker-a"], rocketmq.kill_master()
    assert "epoch 2, 2 of 3 in sync" in fetch(console).text
    assert re.search(f"{dead}</td><td><span[^>]*>unreachable", fetch(f"{console}/replicas").text)
    assert "member down" in fetch(f"{console}/findings").text
    value = scrape(console)
    expected = {
        "serving": 1,
        "epoch": 2,
        "members": 3,
        "in_sync": 2,
        "min_in_sync": 2,
        "etcd_up": 1,
    }
    assert {name: value(f"rocketmq_replicaset_{name}") for name in expected} == expected
    assert [value("rocketmq_replica_in_sync", brokerIP=at) for at in (dead, master)] == [0, 1]
