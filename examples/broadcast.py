"""Every member of the group gets every message."""

from txrocket import Message
from txrocket.blocking import Producer, PullConsumer

with (
    PullConsumer(None, "caches", {"Changes": "*"}, broadcast=True) as one,
    PullConsumer(None, "caches", {"Changes": "*"}, broadcast=True) as other,
    Producer() as producer,
):
    producer.send(Message("Changes", "prices"))
    print(*(consumer.poll()[0].body.decode() for consumer in (one, other)))
