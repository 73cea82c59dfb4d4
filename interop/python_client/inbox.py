"""Collects what a consumer is given."""

from interop.harness.waiting import wait_until
from txrocket import Message, blocking


class Inbox:
    """A handler that keeps each message, and then passes it to `act`."""

    def __init__(self, act=None):
        self.messages = []
        self.retry_counts = []
        self._act = act

    def __call__(self, message):
        self.retry_counts.append(message.retry_count)
        self.messages.append(message)
        if self._act:
            self._act(message)

    def wait_for(self, count):
        wait_until(lambda: len(self.messages) >= count, f"{count} messages")
        return self.messages

    def bodies(self, count):
        return sorted(message.body for message in self.wait_for(count))


def numbered(topic, count, start=0):
    return [Message(topic, b"%05d" % n) for n in range(start, start + count)]


def bodies_of(messages):
    return [message.body for message in messages]


def poll_for(consumer, count):
    messages = []
    while len(messages) < count:
        polled = consumer.poll(30, count - len(messages))
        assert polled, f"only {len(messages)} of {count} messages came"
        messages += polled
    return messages


def dead_letters(address, group, count):
    wanted = {f"%DLQ%{group}": "*"}
    with blocking.PullConsumer(address, f"{group}-dead", wanted, start_from="first") as reader:
        return poll_for(reader, count)
