"""The client for Twisted programs, whose methods return Deferreds.

`txrocket.aio` and `txrocket.blocking` run these same classes on a reactor in a thread.
"""

from txrocket.client._admin import Admin, Broker, Lag, Member
from txrocket.client._timers import Timer
from txrocket.client.consuming.pull import PullConsumer
from txrocket.client.consuming.push import PushConsumer
from txrocket.client.popping.simple import SimpleConsumer
from txrocket.client.producing.producer import Producer
from txrocket.wire.allocation import allocate_averagely, allocate_in_circle

__all__ = [
    "Admin",
    "Broker",
    "Lag",
    "Member",
    "Producer",
    "PullConsumer",
    "PushConsumer",
    "SimpleConsumer",
    "Timer",
    "allocate_averagely",
    "allocate_in_circle",
]
