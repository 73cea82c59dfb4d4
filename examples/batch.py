"""Many messages of one topic in one request."""

from txrocket import Message
from txrocket.blocking import Producer

with Producer() as producer:
    results = producer.send_batch(Message("Readings", f"reading {n}") for n in range(100))
    print(f"offsets {results[0].queue_offset} to {results[-1].queue_offset}")
