"""An order service: uvicorn order_service:app

An order and its two messages are stored together or not at all. One message reserves the stock. The
other comes half an hour later and cancels the order, unless a payment has cancelled it first.
"""

import os
import sqlite3
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from fastapi import FastAPI, HTTPException
from prometheus_client import CollectorRegistry, make_asgi_app

from txrocket import Backoff, GiveUp, Message, ReceivedMessage, Retry
from txrocket.aio import Producer, PushConsumer
from txrocket.otel import Tracing
from txrocket.prometheus import ClientCollector

TIME_TO_PAY = timedelta(minutes=30)

database = sqlite3.connect(os.environ.get("ORDERS_DATABASE", "orders.db"), check_same_thread=False)
database.executescript("""
    create table if not exists orders (id text primary key, state text, deadline_id text);
    create table if not exists stock (item text primary key, count integer);
    create table if not exists reservations (order_id text primary key);
""")


@dataclass
class Order:
    id: str
    item: str


def was_placed(message: ReceivedMessage) -> bool:
    """Taking the order's id keeps a slow process from placing it after this has said no."""
    with database:
        database.execute("insert or ignore into orders values (?, 'abandoned', '')", message.keys)
    found = database.execute("select state != 'abandoned' from orders where id = ?", message.keys)
    return bool(found.fetchone()[0])


async def reserve(order: Order) -> None:
    with database:
        if not database.execute(
            "insert or ignore into reservations values (?)", [order.id]
        ).rowcount:
            return  # a message can come twice
        stock = database.execute("select count from stock where item = ?", [order.item]).fetchone()
        if stock is None:
            raise GiveUp(f"we do not sell {order.item}")
        if stock[0] == 0:
            raise Retry  # after the consumer's back-off
        database.execute("update stock set count = count - 1 where item = ?", [order.item])


async def expire(order: Order) -> None:
    with database:
        database.execute(
            "update orders set state = 'expired' where id = ? and state = 'unpaid'", [order.id]
        )


tracing = [Tracing()]
producer = Producer(
    group="shop", check_transaction=was_placed, topics=["Orders"], middleware=tracing
)
warehouse = PushConsumer(
    None,
    "warehouse",
    {"Orders": "placed"},
    reserve,
    start_from="first",
    backoff=Backoff(first=60, longest=3600),
    middleware=tracing,
)
deadlines = PushConsumer(
    None, "deadlines", {"Orders": "overdue"}, expire, start_from="first", middleware=tracing
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Leaving waits for the handlers at work and for the sends in flight.
    async with producer, warehouse, deadlines:
        yield


app = FastAPI(lifespan=lifespan)
metrics = CollectorRegistry()
metrics.register(ClientCollector(shop=producer, warehouse=warehouse, deadlines=deadlines))
app.mount("/metrics", make_asgi_app(metrics))


@app.post("/orders")
async def place(item: str) -> Order:
    order, due = Order(uuid.uuid4().hex, item), datetime.now(timezone.utc) + TIME_TO_PAY
    placed = Message("Orders", order, tag="placed", keys=order.id)
    overdue = Message("Orders", order, tag="overdue", keys=order.id, deliver_at=due)
    async with producer.transaction(placed), producer.transaction(overdue) as deadline:
        with database:
            row = order.id, deadline.message_id
            database.execute("insert into orders values (?, 'unpaid', ?)", row)
    return order


@app.post("/orders/{order_id}/payment")
async def pay(order_id: str) -> None:
    with database:
        change = "update orders set state = 'paid' where id = ? and state = 'unpaid'"
        found = database.execute(f"{change} returning deadline_id", [order_id]).fetchone()
    if found is None:
        raise HTTPException(409, "that order does not await a payment")
    await producer.cancel_timer("Orders", found[0])


@app.get("/ready")
async def ready() -> None:
    for health in (producer.health, warehouse.health, deadlines.health):
        if not health:
            raise HTTPException(503, health.problems)
