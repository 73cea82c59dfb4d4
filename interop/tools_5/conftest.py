"""A small shop for the tools of RocketMQ 5 to look at, and a JVM for each version of them."""

import functools
from types import SimpleNamespace

import pytest

from interop.harness.clients import Clients, receive
from interop.harness.kinds import Apache
from interop.harness.lab import Lab
from interop.harness.messages import Message
from interop.harness.waiting import wait_until


@pytest.fixture(scope="package")
def shop(kind, driver_of, tmp_path_factory):
    """Six orders in two queues, all read by `billing`, which is online; `audit` has read one."""
    if isinstance(kind, Apache) and not kind.is_5:
        pytest.skip("these are tried on Apache 5")
    with Lab(tmp_path_factory.mktemp("tools-5")) as lab:
        namesrv = lab.namesrv(kind)
        broker = lab.broker(kind, namesrv, traceTopicEnable=True)
        broker.create_topic("Orders", 2)
        broker.create_topic("%RETRY%audit", 1)  # by which the tools find a group's brokers
        tools = functools.cache(lambda version: lab.driver(f"tools-{version}"))
        creation = "updateSubGroup", "-g", "audit", "-b", broker.address, "-n", namesrv.address
        assert "success" in tools("5.3.3").open("Mqadmin").run(creation)
        with Clients(driver_of("5.3.3"), namesrv.address) as earlier:
            audit = earlier.consumer("PullConsumer", "Orders", group="audit")
            audit.commit(broker.queue("Orders"), 1)
        java = lab.enter_context(Clients(driver_of("5.3.3"), namesrv.address))
        consumer = java.listener("Orders", "paid", group="billing")
        producer = java.producer(producerGroup="shop", traced=True)
        orders = [Message("Orders", b"order %d" % n, "paid", (f"key-{n}",)) for n in range(6)]
        sent = [
            producer.send(order, broker.queue("Orders", n % 2)) for n, order in enumerate(orders)
        ]
        receive(consumer, 6)
        wait_until(
            lambda: all(broker.committed_offset("billing", "Orders", q) == 3 for q in (0, 1)),
            "commits",
        )
        names = {
            "broker": broker.address,
            "namesrv": namesrv.address,
            "client": consumer.clientId(),
            "id": sent[0]["msgId"],
            "offset_id": sent[0]["offsetMsgId"],
            "folder": broker.folder,
        }
        yield SimpleNamespace(
            broker=broker,
            consumer=consumer,
            producer=producer,
            java=java,
            names=names,
            tools=tools,
        )


@pytest.fixture(scope="package")
def library(shop):
    """`DefaultMQAdminExt` 5.3.3."""
    with Clients(shop.tools("5.3.3"), shop.names["namesrv"]) as java:
        yield java.admin()
