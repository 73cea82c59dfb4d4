"""Choosing messages by tag, and by SQL92, which needs enablePropertyFilter=true on the broker."""

from txrocket import Message, Sql
from txrocket.blocking import Producer, PullConsumer

with (
    PullConsumer(None, "shipping", {"Orders": "paid || refunded"}) as by_tag,
    PullConsumer(None, "audit", {"Orders": Sql("amount > 1000")}) as by_sql,
    Producer() as producer,
):
    producer.send(Message("Orders", "small", tag="paid", properties={"amount": "20"}))
    producer.send(Message("Orders", "large", tag="new", properties={"amount": "5000"}))
    print(*(consumer.poll()[0].body.decode() for consumer in (by_tag, by_sql)))
