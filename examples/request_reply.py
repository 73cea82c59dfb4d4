"""Ask through a topic, and wait for a consumer's answer."""

from txrocket import Message, ReceivedMessage
from txrocket.blocking import Producer, PushConsumer

with Producer() as producer:

    def answer(request: ReceivedMessage) -> None:
        producer.reply(request, request.body.upper())

    with PushConsumer(None, "shouters", {"Questions": "*"}, answer):
        print(producer.request(Message("Questions", "hello"), timeout=30).body.decode())
