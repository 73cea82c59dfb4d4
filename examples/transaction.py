"""A message that is delivered only if a local database transaction commits."""

import sqlite3

from txrocket import Message, ReceivedMessage
from txrocket.blocking import Producer, PullConsumer

database = sqlite3.connect(":memory:", check_same_thread=False)
database.execute("create table orders (id text)")


def was_committed(message: ReceivedMessage) -> bool:
    """The broker asks this if the outcome never reached it."""
    return bool(database.execute("select 1 from orders where id = ?", message.keys).fetchone())


with (
    PullConsumer(None, "billing", {"Orders": "*"}) as consumer,
    Producer(group="shop", check_transaction=was_committed, topics=["Orders"]) as producer,
):
    with producer.transaction(Message("Orders", "placed", keys="order-7")), database:
        database.execute("insert into orders values ('order-7')")
    print(consumer.poll()[0].body.decode())
