"""RocketMQ in Python on Twisted.

The clients are in `txrocket.client` (Deferreds), `txrocket.aio` and `txrocket.blocking`.
"""

from txrocket._backoff import Backoff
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
    TopicUnavailable,
    TransactionConflict,
    Unanswered,
    UndecodableBody,
)
from txrocket._middleware import Handling, Middleware, Sending
from txrocket._received import ReceivedMessage
from txrocket._stats import ConsumerStats, Health, ProducerStats
from txrocket._values import Credentials, Message, Queue, SendResult, SendStatus, Sql, Tls

__all__ = [
    "Backoff",
    "ConsumerStats",
    "Credentials",
    "GiveUp",
    "HandleExpired",
    "Handling",
    "Health",
    "InvalidArgument",
    "Message",
    "Middleware",
    "NotRunning",
    "NotSupported",
    "ProducerStats",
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
    "TopicUnavailable",
    "TransactionConflict",
    "Unanswered",
    "UndecodableBody",
]
__version__ = "0.2.0"
