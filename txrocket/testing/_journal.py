"""What the servers were asked, and the names by which tests speak of requests."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Final, NamedTuple

from txrocket._errors import InvalidArgument
from txrocket.wire import pop_requests, requests
from txrocket.wire.errors import quoted
from txrocket.wire.frames import Command

MAX_REQUESTS: Final = 10_000


def _declared(base: type[requests.Request]) -> Iterator[type[requests.Request]]:
    for kind in base.__subclasses__():
        if hasattr(kind, "code"):
            yield kind
        yield from _declared(kind)


KINDS: Final = {
    kind.code: re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()
    for kind in _declared(requests.Request)
} | {
    requests.SendV2.code: "send",
    requests.SendBatch.code: "send",
    requests.SendReplyV2.code: "send_reply",
    requests.LitePull.code: "pull",
    pop_requests.BatchAck.code: "ack",
}


class Request(NamedTuple):
    """One that a server received. `fault` names the fault that it met, if any."""

    server: str  # a broker's name, or "namesrv"
    kind: str
    code: int
    topic: str | None
    group: str | None
    fields: dict[str, str]
    fault: str | None = None

    def __str__(self) -> str:
        details = {"topic": self.topic, "group": self.group, "fault": self.fault}
        shown = "".join(f" {name}={quoted(text)}" for name, text in details.items() if text)
        return f"{self.server} {self.kind}{shown}"


def describe(server: str, command: Command) -> Request:
    fields = {name: text for name, text in command.fields.items() if name not in _SECRET_FIELDS}
    group = next((fields[name] for name in _GROUP_FIELDS if name in fields), None)
    kind = KINDS.get(command.code, str(command.code))
    return Request(server, kind, command.code, fields.get("topic", fields.get("b")), group, fields)


_GROUP_FIELDS: Final = "consumerGroup", "group", "producerGroup", "a"
_SECRET_FIELDS: Final = "Signature", "SecurityToken", "secretKey"


class Narrowing(NamedTuple):
    """Which requests are meant. None stands for any."""

    kind: str | int | None = None
    topic: str | None = None
    broker: str | None = None

    def check(self, brokers: list[str]) -> None:
        if isinstance(self.kind, str) and self.kind not in KINDS.values():
            raise InvalidArgument(
                f"there is no kind of request {quoted(self.kind)}; give a request code, "
                f"or one of {', '.join(sorted(set(KINDS.values())))}"
            )
        if self.broker not in (None, *brokers):
            raise InvalidArgument(
                f"there is no broker {quoted(str(self.broker))}, only {', '.join(brokers)}"
            )

    def covers(self, request: Request) -> bool:
        return (
            self.kind in (None, request.kind, request.code)
            and self.topic in (None, request.topic)
            and self.broker in (None, request.server)
        )


class Journal(deque[Request]):
    def __init__(self) -> None:
        super().__init__(maxlen=MAX_REQUESTS)
        self.check_answers: Counter[str] = Counter()  # to transaction checks, by broker
