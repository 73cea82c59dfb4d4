"""Messages with one order key are handled one at a time, in the order of sending."""

from queue import Queue

from txrocket import Message, ReceivedMessage
from txrocket.blocking import Producer, PushConsumer

STEPS = ("created", "paid", "shipped")

handled: Queue[ReceivedMessage] = Queue()
consumer = PushConsumer(None, "tracking", {"Steps": "*"}, handled.put, orderly=True)
with consumer, Producer() as producer:
    for step in STEPS:
        producer.send(Message("Steps", step), order_key="order-7")
    print(*(handled.get().body.decode() for _ in STEPS))
