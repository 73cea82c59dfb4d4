"""RocketMQ in Python on Twisted.

The clients are in `txrocket.client` (Deferreds), `txrocket.aio` and `txrocket.blocking`.
"""

from txrocket._errors import (
    GiveUp,
    HandleExpired,
    InvalidArgument,
    NotRunning,
    NotSupported,
    Refusal,
    Retry,
    RocketError,
    TopicNotFound,
    Unanswered,
    UndecodableBody,
)
from txrocket._middleware import Handling, Middleware, Sending
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Message, Queue, SendResult, SendStatus, Sql, Tls

__all__ = [
    "Credentials",
    "GiveUp",
    "HandleExpired",
    "Handling",
    "InvalidArgument",
    "Message",
    "Middleware",
    "NotRunning",
    "NotSupported",
    "Queue",
    "ReceivedMessage",
    "Refusal",
    "Retry",
    "RocketError",
    "SendResult",
    "SendStatus",
    "Sending",
    "Sql",
    "Tls",
    "TopicNotFound",
    "Unanswered",
    "UndecodableBody",
]
__version__ = "0.1.0"
