"""Delivery after one of the broker's delay levels, or at a time, which needs txrocket's broker."""

from datetime import datetime, timedelta, timezone
from itertools import islice

from txrocket import Message
from txrocket.blocking import Producer, PullConsumer

with PullConsumer(None, "reminders", {"Reminders": "*"}) as consumer, Producer() as producer:
    soon = datetime.now(timezone.utc) + timedelta(seconds=0.3)
    producer.send(Message("Reminders", "by-level", delay_level=1), order_key="all")
    producer.send(Message("Reminders", "by-time", deliver_at=soon), order_key="all")
    print(*sorted(message.body.decode() for message in islice(consumer, 2)))
