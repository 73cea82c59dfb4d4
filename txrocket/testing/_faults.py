"""Faults as tests ask for them."""

from collections.abc import Callable
from typing import Any

from typing_extensions import Self

from txrocket.testing._rules import Rule
from txrocket.testing._stage import Stage
from txrocket.wire.codes import ResponseCode

OnStage = Callable[[Callable[[Stage], Any]], Any]


class Fault:
    """In force until its count is spent, it is cleared, or a `with` block on it ends."""

    def __init__(self, on_stage: OnStage, rule: Rule) -> None:
        self._on_stage = on_stage
        self._rule = on_stage(lambda stage: stage.add(rule))

    @property
    def hits(self) -> int:
        """How many requests have met it."""
        return int(self._rule.hits)

    def clear(self) -> None:
        self._on_stage(lambda stage: stage.clear(self._rule.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()


class Faults:
    """Each is for the next `count` requests, or for all. A request meets the oldest that fits.

    `kind` is a name such as "send" or "pull", or a request code. None stands for all that
    brokers are asked.
    """

    def __init__(self, on_stage: OnStage) -> None:
        self._on_stage = on_stage

    def fail_sends(
        self,
        count: int | None = None,
        *,
        code: int = ResponseCode.SYSTEM_ERROR.value,
        topic: str | None = None,
        broker: str | None = None,
    ) -> Fault:
        """With code 10, 11 or 12 the message is stored, as those statuses say."""
        return self.fail(count, code=code, kind="send", topic=topic, broker=broker)

    def fail(
        self,
        count: int | None = None,
        *,
        code: int = ResponseCode.SYSTEM_ERROR.value,
        kind: str | int | None = None,
        topic: str | None = None,
        broker: str | None = None,
    ) -> Fault:
        return Fault(self._on_stage, Rule("fail", count, kind, topic, broker, code))

    def add_latency(
        self,
        seconds: float,
        count: int | None = None,
        *,
        kind: str | int | None = None,
        topic: str | None = None,
        broker: str | None = None,
    ) -> Fault:
        """Hold requests up for real seconds before they are handled."""
        rule = Rule("add_latency", count, kind, topic, broker, seconds=seconds)
        return Fault(self._on_stage, rule)

    def drop_replies(
        self,
        count: int | None = None,
        *,
        kind: str | int | None = "send",
        topic: str | None = None,
        broker: str | None = None,
    ) -> Fault:
        """Do what is asked, but never answer."""
        return Fault(self._on_stage, Rule("drop_replies", count, kind, topic, broker))

    def drop_connections(
        self,
        count: int | None = None,
        *,
        kind: str | int | None = None,
        topic: str | None = None,
        broker: str | None = None,
    ) -> Fault:
        """Hang up on a request instead of handling it."""
        return Fault(self._on_stage, Rule("drop_connections", count, kind, topic, broker))

    def deliver_twice(
        self, count: int | None = None, *, topic: str | None = None, broker: str | None = None
    ) -> Fault:
        """Store what is sent twice under one message id, as a producer's retry can."""
        return Fault(self._on_stage, Rule("deliver_twice", count, "send", topic, broker))

    def broker_down(self, broker: str | None = None) -> Fault:
        """That broker, or all. It keeps its messages, and is back when the fault is cleared."""
        return Fault(self._on_stage, Rule("broker_down", broker=broker))

    def namesrv_down(self) -> Fault:
        return Fault(self._on_stage, Rule("namesrv_down"))

    def disconnect(self, broker: str | None = None) -> None:
        """Hang up now on the clients of that broker, or of every server."""
        self._on_stage(lambda stage: stage.disconnect(broker))

    def clear(self) -> None:
        self._on_stage(Stage.clear)
