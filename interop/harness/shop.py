"""Something for the admin tools to look at."""

from types import SimpleNamespace

from interop.harness.clients import Clients, receive
from interop.harness.driver import Driver
from interop.harness.lab import Lab
from interop.harness.messages import Message
from interop.harness.servers import Broker
from interop.harness.waiting import wait_until


def open_shop(lab: Lab, broker: Broker, driver: Driver) -> SimpleNamespace:
    """Six orders in two queues, all read by `billing`, which is online; `audit` has read one."""
    namesrv = broker.namesrvs[0]
    broker.create_topic("Orders", 2)
    broker.create_topic("%RETRY%audit", 1)  # by which the tools find a group's brokers
    with Clients(driver, namesrv.address) as earlier:
        audit = earlier.consumer("PullConsumer", "Orders", group="audit")
        audit.commit(broker.queue("Orders"), 1)
    java = lab.enter_context(Clients(driver, namesrv.address))
    consumer = java.listener("Orders", "paid", group="billing")
    producer = java.producer(producerGroup="shop", traced=True)
    orders = [Message("Orders", b"order %d" % n, "paid", (f"key-{n}",)) for n in range(6)]
    sent = [producer.send(order, broker.queue("Orders", n % 2)) for n, order in enumerate(orders)]
    receive(consumer, 6)
    wait_until(
        lambda: all(broker.committed_offset("billing", "Orders", q) == 3 for q in (0, 1)), "commits"
    )
    names = {
        "broker": broker.address,
        "namesrv": namesrv.address,
        "client": consumer.clientId(),
        "id": sent[0]["msgId"],
        "offset_id": sent[0]["offsetMsgId"],
        "folder": broker.folder,
    }
    return SimpleNamespace(
        broker=broker, consumer=consumer, producer=producer, java=java, names=names
    )
