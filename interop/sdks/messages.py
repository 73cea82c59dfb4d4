"""Messages as the scenarios write them, and as an SDK hands them over."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from interop.harness.waiting import now_ms


@dataclass(frozen=True)
class Draft:
    topic: str
    body: bytes
    tag: str | None = None
    keys: frozenset[str] = frozenset()  # The Python SDK keeps no order.
    properties: dict[str, str] = field(default_factory=dict)
    message_group: str | None = None
    deliver_at_ms: int | None = None


@dataclass(frozen=True, kw_only=True)
class View(Draft):
    message_id: str
    born_host: str
    born_ms: int
    seen_ms: int
    is_corrupt: bool
    attempt: int | None = None

    def as_sent(self, *ignored: str) -> Draft:
        """The part that the application wrote, without the `ignored` properties."""
        kept = {name: value for name, value in self.properties.items() if name not in ignored}
        fields = self.tag, self.keys, kept, self.message_group, self.deliver_at_ms
        return Draft(self.topic, self.body, *fields)


def full(topic: str, body: bytes = b"\x00\xff order", **changes: object) -> Draft:
    """One with every field that all types have."""
    properties = {"region": "華東", "note": "a = b; c"}
    draft = Draft(topic, body, "paid", frozenset({"order-1", "订单"}), properties)
    return replace(draft, **changes)


def whole_second_after(seconds: float) -> int:
    """In milliseconds. The Python SDK can name no finer time."""
    return int(now_ms() / 1000 + seconds + 1) * 1000


def bodies(views: Iterable[View]) -> list[bytes]:
    return [view.body for view in views]
