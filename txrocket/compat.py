"""The classes of `rocketmq.client` in rocketmq-client-python 2.0, over `txrocket.blocking`.

Failures are raised as RocketError, which is also exported here as RocketMQException.
"""

import enum
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from typing_extensions import Self

import txrocket
from txrocket import blocking
from txrocket._errors import InvalidArgument, NotRunning, NotSupported, RocketError
from txrocket.client._deferreds import log
from txrocket.wire import properties as p
from txrocket.wire.addresses import NO_HOST
from txrocket.wire.records import Record, encode_record

__all__ = [
    "ConsumeStatus",
    "Message",
    "MessageModel",
    "Producer",
    "PushConsumer",
    "ReceivedMessage",
    "RocketMQException",
    "SendResult",
    "SendStatus",
    "TransactionMQProducer",
    "TransactionStatus",
]

RocketMQException = RocketError

_Text = str | bytes


class SendStatus(enum.IntEnum):
    OK = 0
    FLUSH_DISK_TIMEOUT = 1
    FLUSH_SLAVE_TIMEOUT = 2
    SLAVE_NOT_AVAILABLE = 3


class TransactionStatus(enum.IntEnum):
    COMMIT = 0
    ROLLBACK = 1
    UNKNOWN = 2


class ConsumeStatus(enum.IntEnum):
    CONSUME_SUCCESS = 0
    RECONSUME_LATER = 1


class MessageModel(enum.IntEnum):
    BROADCASTING = 0
    CLUSTERING = 1


class SendResult(NamedTuple):
    status: SendStatus
    msg_id: str
    offset: int


def _text(value: _Text) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _result(result: txrocket.SendResult) -> SendResult:
    return SendResult(SendStatus[result.status.name], result.message_id, result.queue_offset)


class Message:
    def __init__(self, topic: _Text) -> None:
        self._message = txrocket.Message(_text(topic), b"")

    def set_keys(self, keys: _Text) -> None:
        self._message.keys = tuple(_text(keys).split())

    def set_tags(self, tags: _Text) -> None:
        self._message.tag = _text(tags) or None

    def set_body(self, body: _Text) -> None:
        self._message.body = body.encode() if isinstance(body, str) else body

    def set_property(self, key: _Text, value: _Text) -> None:
        self._message.properties = {**self._message.properties, _text(key): _text(value)}

    def set_delay_time_level(self, delay_time_level: int) -> None:
        self._message.delay_level = delay_time_level


class ReceivedMessage:
    def __init__(self, message: txrocket.ReceivedMessage) -> None:
        self._record = record = message._record
        self.topic = message.topic
        self.id = message.message_id
        self.body = message.body
        self.tags = self.get_property(p.TAGS)
        self.keys = self.get_property(p.KEYS)
        self.delay_time_level = int(record.properties.get(p.DELAY, 0))
        self.queue_id = record.queue_id
        self.queue_offset = record.queue_offset
        self.reconsume_times = record.reconsume_times
        self.born_timestamp = record.born_timestamp_ms
        self.store_timestamp = record.store_timestamp_ms
        self.commit_log_offset = record.log_offset
        self.prepared_transaction_offset = record.prepared_log_offset

    @property
    def store_size(self) -> int:
        return len(encode_record(self._record))

    def get_property(self, prop: _Text) -> bytes:
        return self._record.properties.get(_text(prop), "").encode()

    __getitem__ = get_property

    def __str__(self) -> str:
        return self.body.decode()

    def __bytes__(self) -> bytes:
        return self.body

    def __repr__(self) -> str:
        return f"<ReceivedMessage {self.id!r} of {self.topic!r}>"


class _Client:
    """Collects settings until `start`."""

    def __init__(self, group_id: _Text) -> None:
        self._group = _text(group_id)
        self._namesrv: str | None = None
        self._options: dict[str, Any] = {}
        self._running: Any = None

    def set_group(self, group_name: _Text) -> None:
        self._group = _text(group_name)

    def set_name_server_address(self, addr: _Text) -> None:
        self._namesrv = _text(addr)

    def set_name_server_domain(self, domain: _Text) -> None:
        raise NotSupported("name servers are not looked up over HTTP; use set_name_server_address")

    def set_session_credentials(
        self, access_key: _Text, access_secret: _Text, channel: _Text
    ) -> None:
        self._options["credentials"] = txrocket.Credentials(_text(access_key), _text(access_secret))

    def _make(self) -> blocking.Producer | blocking.PushConsumer:
        raise NotImplementedError

    def start(self) -> None:
        if self._running is None:
            client = self._make()
            client.start()
            self._running = client

    def shutdown(self) -> None:
        client, self._running = self._running, None
        if client:
            client.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()


class Producer(_Client):
    def __init__(
        self,
        group_id: _Text,
        orderly: bool = False,
        timeout: int | None = None,
        compress_level: int | None = None,
        max_message_size: int | None = None,
    ) -> None:
        super().__init__(group_id)
        if timeout is not None:
            self.set_timeout(timeout)
        if compress_level is not None:
            self.set_compress_level(compress_level)
        if max_message_size is not None:
            self.set_max_message_size(max_message_size)

    def set_timeout(self, timeout: int) -> None:
        self._options["timeout"] = timeout / 1000

    def set_compress_level(self, level: int) -> None:
        """0 turns compression off. All other levels are alike."""
        self._options["compression"] = "zlib" if level else None

    def set_max_message_size(self, max_size: int) -> None:
        self._options["max_message_bytes"] = max_size

    def _make(self) -> blocking.Producer:
        return blocking.Producer(self._namesrv, self._group, **self._options)

    @property
    def _producer(self) -> blocking.Producer:
        if not isinstance(self._running, blocking.Producer):
            raise NotRunning("this Producer is not running; call start()")
        return self._running

    def send_sync(self, msg: Message) -> SendResult:
        return _result(self._producer.send(msg._message))

    def send_oneway(self, msg: Message) -> None:
        self._producer.send_oneway(msg._message)

    def send_orderly_with_sharding_key(self, msg: Message, sharding_key: _Text) -> SendResult:
        return _result(self._producer.send(msg._message, order_key=_text(sharding_key)))


class _RolledBack(Exception):
    pass


class _Undecided(BaseException):
    """Not an Exception, so that it leaves a transaction to the check."""


class TransactionMQProducer(Producer):
    def __init__(
        self,
        group_id: _Text,
        checker_callback: Callable[[ReceivedMessage], TransactionStatus],
        user_args: object = None,
        timeout: int | None = None,
        compress_level: int | None = None,
        max_message_size: int | None = None,
    ) -> None:
        super().__init__(group_id, False, timeout, compress_level, max_message_size)
        verdicts = {TransactionStatus.COMMIT: True, TransactionStatus.ROLLBACK: False}
        self._options["check_transaction"] = lambda message: verdicts.get(
            checker_callback(ReceivedMessage(message))
        )

    def send_message_in_transaction(
        self,
        message: Message,
        local_execute: Callable[[ReceivedMessage, Any], TransactionStatus],
        user_args: object = None,
    ) -> SendResult:
        """If `local_execute` raises, that is logged and the broker is left to check."""
        with (
            suppress(_RolledBack, _Undecided),
            self._producer.transaction(message._message) as half,
        ):
            try:
                status = local_execute(_as_received(message._message, half), user_args)
            except Exception:
                log.exception("The local transaction of %s failed", half.message_id)
                status = TransactionStatus.UNKNOWN
            if status != TransactionStatus.COMMIT:
                raise _RolledBack if status == TransactionStatus.ROLLBACK else _Undecided
        return _result(half)


def _as_received(message: txrocket.Message, half: txrocket.SendResult) -> ReceivedMessage:
    system = {
        p.UNIQ_KEY: half.message_id,
        p.TAGS: message.tag or "",
        p.KEYS: " ".join(message.keys),
    }
    properties = {**message.properties, **system}
    record = Record(
        message.topic, half.queue.id, message.body, properties, 0, 0, 0, NO_HOST, NO_HOST
    )
    return ReceivedMessage(txrocket.ReceivedMessage(record, message.topic, half.queue))


class _StartingAsApache(blocking.PushConsumer):
    """A new group reads a young queue from its start, as it does with the C++ client."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        make_usual = self._make_client

        def make(thread: Any) -> Any:
            consumer = make_usual(thread)
            consumer._positions.start_as_apache()
            return consumer

        self._make_client = make


class PushConsumer(_Client):
    def __init__(
        self,
        group_id: _Text,
        orderly: bool = False,
        message_model: MessageModel = MessageModel.CLUSTERING,
    ) -> None:
        super().__init__(group_id)
        self._options["orderly"] = orderly
        self.set_message_model(message_model)
        self._expressions: dict[str, str] = {}
        self._callbacks: dict[str, Callable[[ReceivedMessage], ConsumeStatus]] = {}

    def set_message_model(self, model: MessageModel) -> None:
        self._options["broadcast"] = model == MessageModel.BROADCASTING

    def set_thread_count(self, thread_count: int) -> None:
        self._options["concurrency"] = thread_count

    def set_message_batch_max_size(self, max_size: int) -> None:
        """It has no effect, as a callback takes one message."""

    def set_instance_name(self, name: _Text) -> None:
        """It has no effect, as every client has an id of its own."""

    def subscribe(
        self,
        topic: _Text,
        callback: Callable[[ReceivedMessage], ConsumeStatus],
        expression: _Text = "*",
    ) -> None:
        if self._running:
            raise InvalidArgument("subscribe before start()")
        self._expressions[_text(topic)] = _text(expression)
        self._callbacks[_text(topic)] = callback

    def _make(self) -> blocking.PushConsumer:
        return _StartingAsApache(
            self._namesrv, self._group, self._expressions, self._handle, **self._options
        )

    def _handle(self, message: txrocket.ReceivedMessage) -> None:
        status = self._callbacks[message.topic](ReceivedMessage(message))
        if status != ConsumeStatus.CONSUME_SUCCESS:
            raise RocketError(f"the callback returned {status!r}")
