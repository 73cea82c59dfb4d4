"""Send a message and read it back, with asyncio."""

import asyncio

from txrocket import Message
from txrocket.aio import Producer, PullConsumer


async def main() -> None:
    async with Producer() as producer:
        await producer.send(Message("Greetings", "hello"))

    async with PullConsumer(None, "readers", {"Greetings": "*"}, start_from="first") as consumer:
        async for message in consumer:
            print(message.body.decode())
            break


asyncio.run(main())
