"""Each of our servers works with the other half from Apache."""

import pytest

from interop.harness import probe
from interop.harness.clients import Clients, receive
from interop.harness.driver import CLIENT_VERSIONS
from interop.harness.kinds import Apache
from interop.harness.messages import contents, numbered
from interop.harness.waiting import wait_until


def assert_carries_messages(driver, namesrv):
    """Through a topic that the first send creates, and that the broker must then register."""
    topic = f"Orders-{driver.version.replace('.', '-')}"
    messages = numbered(topic, 8)
    with Clients(driver, namesrv.address) as java:
        producer = java.producer()
        for message in messages:
            producer.send(message)
        wait_until(lambda: probe.routed_brokers(namesrv.address, topic), "the new topic's route")
        assert contents(receive(java.consumer("PushConsumer", topic), 8)) == messages


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "compressed"])
def test_an_apache_broker_under_our_name_server(lab, kind, driver_of, compressed):
    namesrv = lab.namesrv(kind)
    broker = lab.broker(Apache(), namesrv, compressedRegister=compressed)
    for version in CLIENT_VERSIONS:
        assert_carries_messages(driver_of(version), namesrv)

    broker.kill()
    wait_until(lambda: not namesrv.listed_brokers(), "the name server to drop the broker")
    assert probe.routed_brokers(namesrv.address, "TBW102") == set()


def test_our_broker_under_an_apache_name_server_and_ours_at_once(lab, kind, driver_of):
    theirs, ours = lab.namesrv(Apache()), lab.namesrv(kind)
    broker = lab.broker(kind, theirs, ours)
    for version in CLIENT_VERSIONS:
        assert_carries_messages(driver_of(version), theirs)
    broker.create_topic("Refunds")
    assert probe.routed_brokers(ours.address, "Refunds") == {broker.broker_name}

    broker.stop()
    for namesrv in (theirs, ours):
        wait_until(lambda asked=namesrv: not asked.listed_brokers(), "the broker to be dropped")
