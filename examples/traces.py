"""Record a send in the trace topic, which needs traceTopicEnable=true on the broker."""

from txrocket import Message
from txrocket.blocking import Admin, Producer

with Producer(trace=True) as producer:
    sent = producer.send(Message("Orders", "followed"))

with Admin() as admin:
    for trace in admin.messages_by_key("RMQ_SYS_TRACE_TOPIC", sent.message_id):
        print(trace.body.split(b"\x01")[0].decode())
