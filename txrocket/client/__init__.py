"""The client for Twisted programs, whose methods return Deferreds.

`txrocket.aio` and `txrocket.blocking` are faces of these same classes.
"""

from txrocket.client._admin import Admin, Broker, Lag, Member
from txrocket.client._allocation import allocate_averagely, allocate_in_circle
from txrocket.client._producer import Producer
from txrocket.client._pull import PullConsumer
from txrocket.client._push import PushConsumer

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
