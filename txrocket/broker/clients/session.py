"""A client as the services see it, whichever protocol it speaks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.access.accounts import SUB, AccessDenied, Account
from txrocket.broker.clients.read_allowance import ReadAllowance
from txrocket.runtime.budget import Budget
from txrocket.wire.bodies import MessageQueue
from txrocket.wire.names import INTERNAL_TOPICS
from txrocket.wire.properties import REAL_TOPIC
from txrocket.wire.records import Record

if TYPE_CHECKING:
    from txrocket.broker.publishing.admission import SendOptions

_log = Logger()


class Channel(ABC):
    """The way back to a client, which each front end provides.

    Membership of groups and held pulls belong to a channel, and end when it closes. A service
    that reads records for it first reserves their memory from its `allowance`. Whatever is told
    to a client is one-way: one that does not take it is about to be gone anyway.
    """

    sdk: str | None = None  # names a gRPC client's, with its version

    def __init__(self, clock: IReactorTime, budget: Budget, ip: str, peer: str) -> None:
        self.allowance = ReadAllowance(clock, budget, self)
        self.ip = ip
        self.peer = peer  # with its port, for people to read
        self._has_been_denied = False

    def note_denial(self, denial: AccessDenied) -> None:
        """Only the first is logged, as clients try again without end."""
        if not self._has_been_denied:
            _log.warn("Refused a request from {peer}: {why}", peer=self.peer, why=denial.remark)
        self._has_been_denied = True

    @property
    @abstractmethod
    def has_room(self) -> bool:
        """Whether it is open, and the client has read what it was sent."""

    @abstractmethod
    def room(self) -> Deferred[None]:
        """Fire when it has room, or fail if it closes."""

    @abstractmethod
    def yield_turn(self) -> None:
        """Let other clients be served before this one's next request."""

    @abstractmethod
    def members_changed(self, group: str) -> None: ...

    @abstractmethod
    def move_offsets(
        self, group: str, topic: str, timestamp_ms: int, offsets: dict[MessageQueue, int]
    ) -> None: ...

    @abstractmethod
    def check_transaction(self, half: Record, message: Record) -> None:
        """Ask for the decision on `half`, which its producer knows as `message`."""

    @abstractmethod
    async def push_reply(self, reply: Record, options: "SendOptions") -> bool:
        """Whether the client took it. Raises `Unanswered` if it does not say."""


class ClientSession:
    """Who asks for an operation. Each service checks here the rights that its operation needs.

    It never changes, so a check that follows a wait is still about the account that asked.
    `account` is None on a broker without access control, where all is allowed.
    """

    __slots__ = ("account", "channel")

    def __init__(self, channel: Channel, account: Account | None = None) -> None:
        self.channel = channel
        self.account = account

    def require_admin(self) -> None:
        if self.account:
            self._require(self.account.require_admin)

    def require_topic(self, topic: str, right: int) -> None:
        if self.account:
            self._require(self.account.require_topic, topic, right)

    def require_group(self, group: str) -> None:
        if self.account:
            self._require(self.account.require_group, group)

    def require_reader(self, group: str, topic: str) -> None:
        if self.account:
            self.require_group(group)
            self.require_topic(topic, SUB)

    def require_message(self, record: Record, right: int) -> None:
        """A message that waits belongs to the topic that it is bound for."""
        is_waiting = record.topic in INTERNAL_TOPICS and REAL_TOPIC in record.properties
        self.require_topic(record.properties[REAL_TOPIC] if is_waiting else record.topic, right)

    def _require(self, check: Callable[..., None], *about: object) -> None:
        try:
            check(*about)
        except AccessDenied as denial:
            self.channel.note_denial(denial)
            raise
