"""A fault as data, which is also how the control API spells it."""

from typing import Final, Literal

import msgspec

from txrocket._errors import InvalidArgument
from txrocket._values import SendStatus
from txrocket.testing._journal import Narrowing, Request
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
NAMESRV: Final = "namesrv"
STORED_ANYWAY: Final = {status.value for status in SendStatus}  # codes of a send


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
        if self.action == "fail" and not (0 < self.code < 2**15 or 40000 <= self.code <= 60000):
            raise InvalidArgument(
                f"{self.code} is no failure code; those go from 1 to 32767, and for gRPC from "
                "40000 to 60000"
            )
        if self.action == "add_latency" and not 0 < self.seconds <= MAX_LATENCY_S:
            raise InvalidArgument(f"latency takes seconds above 0 and up to {MAX_LATENCY_S}")
        if self.action == "deliver_twice" and self.kind != "send":
            raise InvalidArgument('only requests of kind "send" can be delivered twice')
        if self.action in OUTAGES and (self.count, self.kind, self.topic) != (None, None, None):
            raise InvalidArgument("a server is down for every request, until that is cleared")


class Rules(list[Rule]):
    """Those in force, oldest first."""

    def is_down(self, server: str) -> bool:
        if server == NAMESRV:
            return any(rule.action == "namesrv_down" for rule in self)
        return any(rule.action == "broker_down" and rule.broker in (None, server) for rule in self)

    def meet(self, request: Request) -> Rule | None:
        """The one that spoils this request, which it counts."""
        for rule in self:
            is_meant = request.server != NAMESRV or rule.kind is not None
            if is_meant and rule.action not in OUTAGES and rule.narrowing.covers(request):
                rule.hits += 1
                if rule.hits == rule.count:
                    self.remove(rule)
                return rule
        return None
