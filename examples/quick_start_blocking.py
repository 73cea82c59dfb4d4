"""Send a message and read it back. Every example finds its name server in NAMESRV_ADDR."""

from txrocket import Message
from txrocket.blocking import Producer, PullConsumer

with Producer() as producer:
    producer.send(Message("Greetings", "hello"))

with PullConsumer(None, "readers", {"Greetings": "*"}, start_from="first") as consumer:
    for message in consumer.poll():
        print(message.body.decode())
