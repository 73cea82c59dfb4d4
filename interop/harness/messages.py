"""Messages as tests write them, and as Java consumers report them."""

from dataclasses import dataclass, field

_SYSTEM_PROPERTIES = {
    "CLUSTER",
    "CONSUME_START_TIME",
    "KEYS",
    "MAX_OFFSET",
    "MIN_OFFSET",
    "TAGS",
    "UNIQ_KEY",
    "WAIT",
}


@dataclass(frozen=True)
class Message:
    topic: str
    body: bytes
    tag: str | None = None
    keys: tuple[str, ...] = ()
    properties: dict[str, str] = field(default_factory=dict)
    flag: int = 0


@dataclass(frozen=True)
class Received:
    topic: str
    body: bytes
    flag: int
    properties: dict[str, str]
    message_id: str
    queue_id: int
    queue_offset: int
    commit_log_offset: int
    store_size: int
    store_host: str
    born_timestamp_ms: int
    store_timestamp_ms: int
    reconsume_times: int

    @property
    def message(self) -> Message:
        """The part that the producer's application wrote."""
        return Message(
            self.topic,
            self.body,
            self.properties.get("TAGS"),
            tuple(self.properties.get("KEYS", "").split()),
            {key: value for key, value in self.properties.items() if key not in _SYSTEM_PROPERTIES},
            self.flag,
        )


def numbered(topic: str, count: int, start: int = 0) -> list[Message]:
    """Distinct messages, in the order of their bodies."""
    return [
        Message(topic, b"order %04d" % n, "paid", (f"order-{n}", "shop"), {"number": str(n)}, n)
        for n in range(start, start + count)
    ]


def bodies(received: list[Received]) -> list[bytes]:
    return sorted(each.body for each in received)


def contents(received: list[Received]) -> list[Message]:
    """What was sent, in the order of the bodies, as queues are read in no fixed order."""
    return sorted((each.message for each in received), key=lambda message: message.body)
