"""A message that is delivered only if a local database transaction commits.

The broker may ask any process of the group about a block that is still at work in another. So the
block and the check both write the outcome under one primary key, and the first to do so decides.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from txrocket import Message, ReceivedMessage
from txrocket.blocking import Producer, PullConsumer

SCHEMA = """
    create table orders (id text primary key);
    create table outcomes (message_id text primary key, is_committed integer not null);
"""


class Shop:
    def __init__(self, path: Path) -> None:
        self.path = path

    def place(self, producer: Producer, order: str) -> None:
        with producer.transaction(Message("Orders", "placed", keys=order)) as half:
            self.save(order, half.message_id)

    def save(self, order: str, message_id: str) -> None:
        """If a check has come first, this raises IntegrityError and saves nothing."""
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("insert into outcomes values (?, 1)", [message_id])
            database.execute("insert into orders values (?)", [order])

    def was_committed(self, message: ReceivedMessage) -> bool:
        """The broker asks this if the outcome has not reached it. A no is made final here."""
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("insert or ignore into outcomes values (?, 0)", [message.message_id])
            query = "select is_committed from outcomes where message_id = ?"
            return bool(database.execute(query, [message.message_id]).fetchone()[0])


def main(shop: Shop) -> None:
    with closing(sqlite3.connect(shop.path)) as database:
        database.executescript(SCHEMA)
    with (
        PullConsumer(None, "billing", {"Orders": "*"}) as consumer,
        Producer(group="shop", check_transaction=shop.was_committed, topics=["Orders"]) as producer,
    ):
        shop.place(producer, "order-7")
        print(consumer.poll()[0].body.decode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Shop(Path(folder) / "shop.db"))
