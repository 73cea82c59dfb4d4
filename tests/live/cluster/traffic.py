"""A producer for each queue, consumers that share them, and the books that judge them."""

import itertools
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from txrocket import Message, RocketError, SendStatus, blocking

TOPIC = "Orders"
CONSUMERS = 2
_PAUSE_S = 0.01


class Traffic:
    def __init__(self, namesrv, queues):
        self._namesrv = namesrv
        self.acknowledged = {queue: [] for queue in queues}
        self.consumed = defaultdict(list)
        self._stop_sending, self._stop_consuming = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(len(queues) + CONSUMERS)
        self._senders = [self._threads.submit(self._send, queue) for queue in queues]
        self._readers = [self._threads.submit(self._consume) for _ in range(CONSUMERS)]
        self.outcomes = Counter()

    def _send(self, queue):
        outcomes = Counter()
        with blocking.Producer(self._namesrv, timeout=2) as producer:
            for number in itertools.count():
                if self._stop_sending.wait(_PAUSE_S):
                    break
                try:
                    status = producer.send(Message(TOPIC, b"%-500d" % number), queue=queue).status
                except RocketError as error:
                    outcomes[type(error).__name__] += 1
                    continue
                outcomes[status.name] += 1
                if status is SendStatus.OK:
                    self.acknowledged[queue].append(number)
        return outcomes

    def _consume(self):
        topics = {TOPIC: "*"}
        with blocking.PullConsumer(
            self._namesrv, "billing", topics, start_from="first"
        ) as consumer:
            while not self._stop_consuming.is_set():
                for message in consumer.poll(0.2):
                    self.consumed[message.queue].append(int(message.body))

    def acknowledged_by(self, broker):
        return sum(len(its) for queue, its in self.acknowledged.items() if queue.broker == broker)

    def stop_sending(self):
        self._stop_sending.set()
        self.outcomes = sum((sender.result() for sender in self._senders), Counter())

    def stop(self):
        self._stop_sending.set()
        self._stop_consuming.set()
        self._threads.shutdown()
        for reader in self._readers:
            reader.result()

    def missing(self):
        return sum(len(set(its) - set(self.consumed[q])) for q, its in self.acknowledged.items())

    def queues_out_of_order(self):
        """Judged by the first delivery of each acknowledged message."""
        firsts = {
            queue: list(filter(set(its).__contains__, dict.fromkeys(self.consumed[queue])))
            for queue, its in self.acknowledged.items()
        }
        return sum(numbers != sorted(numbers) for numbers in firsts.values())

    def longest_replay(self):
        """The most sends by which a queue's deliveries went back, as when a group starts over."""
        steps = (itertools.pairwise(numbers) for numbers in self.consumed.values())
        return max((before - after for its in steps for before, after in its), default=0)

    def duplicates(self):
        return sum(len(numbers) - len(set(numbers)) for numbers in self.consumed.values())
