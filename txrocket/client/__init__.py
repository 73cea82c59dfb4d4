"""The client for Twisted programs, whose methods return Deferreds.

`txrocket.aio` and `txrocket.blocking` run these same classes on a reactor in a thread.
"""

from txrocket.client._admin import Admin, Broker, Lag, Member
from txrocket.client.consuming.allocation import allocate_averagely, allocate_in_circle
from txrocket.client.consuming.pull import PullConsumer
from txrocket.client.consuming.push import PushConsumer
from txrocket.client.producing.producer import Producer

__all__ = [
    "Admin",
    "Broker",
    "Lag",
    "Member",
    "Producer",
    "PullConsumer",
    "PushConsumer",
    "allocate_averagely",
    "allocate_in_circle",
]
