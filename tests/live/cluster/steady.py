"""Producers and consumers that run on by themselves and keep a record: ours and the Java client's.

Both have their stock settings, unless they are given others.
"""

import itertools
import threading
import time
from contextlib import ExitStack
from typing import NamedTuple

from interop.harness import jvm
from interop.harness.driver import TOOLS_VERSION, Driver
from tests.live.cluster.elected_set import TOPIC
from txrocket import Message, RocketError, SendStatus, blocking

OK = "OK"
BODY_BYTES = 500
# The driver would shorten these.
_STOCK_REBALANCING = [
    f"-Drocketmq.client.rebalance.{name}Interval={ms}"
    for name, ms in (("wait", 20_000), ("lock", 20_000), ("min", 1000))
]


class Send(NamedTuple):
    began_s: float
    ended_s: float
    outcome: str


class Delivery(NamedTuple):
    queue_id: int
    sender: str
    number: int
    at_s: float


class Sender:
    """Sends one message after another, each with its `name` and its place in `sends`."""

    def wait_for_receipt(self, since_s, patience_s=120):
        """Until a send that began after then is acknowledged."""
        while True:
            recent = itertools.takewhile(lambda s: s.began_s > since_s, reversed(self.sends()))
            if any(send.outcome == OK for send in recent):
                return
            assert time.time() < since_s + patience_s, (self.name, self.sends()[-3:])
            time.sleep(0.1)

    def failures(self):
        return [send for send in self.sends() if send.outcome != OK]


class OurSender(Sender):
    def __init__(self, namesrv, name, is_ordered, pause_s, **options):
        self.name, self._order_key = name, name if is_ordered else None
        self._sends, self._stopped = [], threading.Event()
        self._producer = blocking.Producer(namesrv, **options)
        self._producer.start()
        self._thread = threading.Thread(target=self._send, args=[pause_s])
        self._thread.start()

    def _send(self, pause_s):
        while not self._stopped.wait(pause_s):
            message = Message(TOPIC, f"{self.name} {len(self._sends)}".ljust(BODY_BYTES))
            began_s = time.time()
            try:
                status = self._producer.send(message, order_key=self._order_key).status
                outcome = OK if status is SendStatus.OK else status.name
            except RocketError as error:
                outcome = f"{type(error).__name__}: {error}"
            self._sends.append(Send(began_s, time.time(), outcome))

    def sends(self):
        return self._sends

    def stop(self):
        if not self._stopped.is_set():
            self._stopped.set()
            self._thread.join()
            self._producer.stop()


class JavaSender(Sender):
    def __init__(self, driver, namesrv, name, is_ordered, pause_s, **settings):
        self.name, self._sends = name, []
        settings = {"namesrvAddr": namesrv, "producerGroup": "shop", **settings}
        arguments = TOPIC, name, is_ordered, BODY_BYTES, round(pause_s * 1000)
        self._java = driver.open("SteadySender", *arguments, settings)

    def sends(self):
        for began_ms, ended_ms, outcome in self._java.take():
            self._sends.append(Send(began_ms / 1000, ended_ms / 1000, outcome))
        return self._sends

    def stop(self):
        self._java.stop()


class OurReader:
    def __init__(self, namesrv, group, **options):
        self._deliveries = []
        self._consumer = blocking.PushConsumer(
            namesrv, group, {TOPIC: "*"}, self._note, orderly=True, start_from="first", **options
        )
        self._consumer.start()

    def _note(self, message):
        sender, number = message.body.decode().split()
        self._deliveries.append(Delivery(message.queue.id, sender, int(number), time.time()))

    def deliveries(self):
        return self._deliveries

    def stop(self):
        self._consumer.stop()


class JavaReader:
    def __init__(self, driver, namesrv, group):
        self._deliveries = []
        settings = {"namesrvAddr": namesrv, "consumerGroup": group}
        self._java = driver.open("SteadyReader", TOPIC, settings)

    def deliveries(self):
        for queue_id, body, at_ms in self._java.take():
            sender, number = body.split()
            self._deliveries.append(Delivery(queue_id, sender, int(number), at_ms / 1000))
        return self._deliveries


class Clients(ExitStack):
    """Opens them, and ends them together. Only one thread may use it and what it gives."""

    def __init__(self, folder, namesrv, pause_s=0.01):
        super().__init__()
        self._folder, self._namesrv, self._pause_s = folder, namesrv, pause_s
        self._drivers = {}
        self.senders, self.groups = [], {}

    def _java(self, version):
        if version not in self._drivers:
            (folder := self._folder / f"java-{version}").mkdir()
            driver = Driver(version, folder, [*jvm.LIGHT, *_STOCK_REBALANCING], 120)
            self.callback(driver.kill)
            driver.start()
            self._drivers[version] = driver
        return self._drivers[version]

    def our_sender(self, name, is_ordered=False, **options):
        self.senders.append(OurSender(self._namesrv, name, is_ordered, self._pause_s, **options))
        self.callback(self.senders[-1].stop)
        return self.senders[-1]

    def java_sender(self, name, is_ordered=False, version=TOOLS_VERSION, **settings):
        arguments = self._java(version), self._namesrv, name, is_ordered, self._pause_s
        self.senders.append(JavaSender(*arguments, **settings))
        return self.senders[-1]

    def our_reader(self, group, **options):
        reader = OurReader(self._namesrv, group, **options)
        self.callback(reader.stop)
        self.groups.setdefault(group, []).append(reader)

    def java_reader(self, group, version):
        reader = JavaReader(self._java(version), self._namesrv, group)
        self.groups.setdefault(group, []).append(reader)

    def wait_for_receipts(self):
        now_s = time.time()
        for sender in self.senders:
            sender.wait_for_receipt(now_s)

    def stop_sending(self):
        for sender in self.senders:
            sender.stop()

    def deliveries(self, group):
        each = (delivery for reader in self.groups[group] for delivery in reader.deliveries())
        return sorted(each, key=lambda delivery: delivery.at_s)
