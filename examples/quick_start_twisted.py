"""Send a message and have it pushed back, with Twisted."""

from twisted.internet.defer import DeferredQueue
from twisted.internet.task import react

from txrocket import Message, ReceivedMessage
from txrocket.client import Producer, PushConsumer


async def main(reactor: object) -> None:
    inbox: DeferredQueue[ReceivedMessage] = DeferredQueue()
    async with PushConsumer(None, "readers", {"Greetings": "*"}, inbox.put), Producer() as producer:
        await producer.send(Message("Greetings", "hello"))
        print((await inbox.get()).body.decode())


react(main)
