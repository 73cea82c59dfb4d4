"""RocketMQ 4.x in Python on Twisted.

The clients are in `txrocket.client` (Deferreds), `txrocket.aio` and `txrocket.blocking`.
"""

from txrocket._errors import (
    HandleExpired,
    InvalidArgument,
    NotRunning,
    NotSupported,
    Refusal,
    RocketError,
    TopicNotFound,
    Unanswered,
    UndecodableBody,
)
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Message, Queue, SendResult, SendStatus, Sql, Tls

__all__ = [
    "Credentials",
    "HandleExpired",
    "InvalidArgument",
    "Message",
    "NotRunning",
    "NotSupported",
    "Queue",
    "ReceivedMessage",
    "Refusal",
    "RocketError",
    "SendResult",
    "SendStatus",
    "Sql",
    "Tls",
    "TopicNotFound",
    "Unanswered",
    "UndecodableBody",
]
__version__ = "0.1.0"
