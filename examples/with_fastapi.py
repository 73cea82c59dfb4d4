"""One producer for the life of the application: uvicorn with_fastapi:app"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from txrocket import Message
from txrocket.aio import Producer

producer = Producer()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with producer:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/orders/{order}")
async def place(order: str) -> str:
    return (await producer.send(Message("Orders", order))).status.name
