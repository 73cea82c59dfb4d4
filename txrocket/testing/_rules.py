"""A fault as data, which is also how the control API spells it."""

from typing import Final, Literal

import msgspec

from txrocket._errors import InvalidArgument
from txrocket.testing._journal import Narrowing
from txrocket.wire.codes import ResponseCode

MAX_LATENCY_S: Final = 3600

Action = Literal[
    "fail",
    "add_latency",
    "drop_replies",
    "drop_connections",
    "deliver_twice",
    "broker_down",
    "namesrv_down",
]
OUTAGES: Final = "broker_down", "namesrv_down"


class Rule(msgspec.Struct, eq=False, forbid_unknown_fields=True):
    action: Action
    count: int | None = None  # None lasts until the rule is cleared
    kind: str | int | None = None
    topic: str | None = None
    broker: str | None = None
    code: int = ResponseCode.SYSTEM_ERROR.value
    seconds: float = 0
    # These two are the cluster's to set.
    id: int = 0
    hits: int = 0

    @property
    def narrowing(self) -> Narrowing:
        return Narrowing(self.kind, self.topic, self.broker)

    def check(self, brokers: list[str]) -> None:
        self.narrowing.check(brokers)
        if self.count is not None and self.count < 1:
            raise InvalidArgument("a fault's count must be above 0, or None for no end")
        if self.action == "fail" and not 0 < self.code < 2**15:
            raise InvalidArgument(f"{self.code} is no failure code; those go from 1 to 32767")
        if self.action == "add_latency" and not 0 < self.seconds <= MAX_LATENCY_S:
            raise InvalidArgument(f"latency takes seconds above 0 and up to {MAX_LATENCY_S}")
        if self.action == "deliver_twice" and self.kind != "send":
            raise InvalidArgument('only requests of kind "send" can be delivered twice')
        if self.action in OUTAGES and (self.count, self.kind, self.topic) != (None, None, None):
            raise InvalidArgument("a server is down for every request, until that is cleared")
