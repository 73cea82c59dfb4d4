"""The members of one consumer group. Adding or removing one costs the same in any size of group."""

from collections import OrderedDict
from functools import cached_property
from typing import TypeVar

import attrs
from msgspec import UNSET

from txrocket.broker.clients.session import Channel, ClientSession
from txrocket.wire.bodies import ClientConnection, ConsumerData, Subscription
from txrocket.wire.errors import quoted

_K = TypeVar("_K")

Wants = frozenset[tuple[str, str]]  # topics, each with its expression


@attrs.define(eq=False)
class Member:
    session: ClientSession
    client_id: str
    language: str
    version: int
    seen_s: float
    subscriptions: dict[str, Subscription] = attrs.Factory(dict)

    def __str__(self) -> str:
        return f"{quoted(self.client_id)} at {self.channel.peer}"

    @property
    def channel(self) -> Channel:
        return self.session.channel

    def describe(self) -> ClientConnection:
        peer, sdk = self.channel.peer, self.channel.sdk or UNSET
        return ClientConnection(peer, self.client_id, self.language, self.version, sdk)

    @property
    def expressions(self) -> dict[str, str]:
        return {topic: wanted.sub_string or "*" for topic, wanted in self.subscriptions.items()}

    @property
    def wants(self) -> Wants:
        return frozenset(self.expressions.items())


class ConsumerGroup:
    """All members are served by one table of subscriptions, whatever each asked for."""

    def __init__(self, latest: ConsumerData) -> None:
        self.latest = latest
        self.members: dict[Channel, Member] = {}  # in the order of joining
        self._by_recency: OrderedDict[Channel, None] = OrderedDict()
        self._by_id: dict[str, dict[Channel, None]] = {}
        self._by_wants: dict[Wants, dict[Channel, None]] = {}

    @property
    def topics(self) -> set[str]:
        """Those of the member that was heard from last."""
        newest = next(reversed(self._by_recency), None)
        return set(self.members[newest].subscriptions) if newest else set()

    @cached_property
    def subscriptions(self) -> dict[str, Subscription]:
        """For each of `topics`, the one of the highest version. A burst of changes is settled
        once, by the next reader.
        """
        newest = next(reversed(self._by_recency), None)
        offers = [member.subscriptions for member in self.members.values()]
        return {
            topic: max(
                (offer[topic] for offer in offers if topic in offer),
                key=lambda subscription: subscription.sub_version,
            )
            for topic in (self.members[newest].subscriptions if newest else ())
        }

    def put(self, consumer: ConsumerData, member: Member) -> bool:
        """Add or renew a member. Returns whether the queues have to be shared out again."""
        channel, before = member.channel, self.members.get(member.channel)
        has_other_topics = self.topics != member.subscriptions.keys()
        is_same = before is not None and before.subscriptions == member.subscriptions
        if before is None or not is_same or before.client_id != member.client_id:
            if before:
                self._unlist(before)
            self._by_id.setdefault(member.client_id, {})[channel] = None
            self._by_wants.setdefault(member.wants, {})[channel] = None
        if has_other_topics or not is_same:
            self._unsettle()
        self.latest = consumer
        self.members[channel] = member
        self._by_recency[channel] = None
        self._by_recency.move_to_end(channel)
        return before is None or has_other_topics

    def remove(self, channel: Channel) -> None:
        self._unlist(self.members.pop(channel))
        del self._by_recency[channel]
        self._unsettle()  # those who stay should not be left with the filter of one who has gone

    def twin_of(self, member: Member) -> Member | None:
        """Another member with the same id."""
        channels = self._by_id[member.client_id]
        return next((self.members[c] for c in channels if c is not member.channel), None)

    def rival_of(self, member: Member) -> Member | None:
        """A member that subscribes differently."""
        others = (alike for alike in self._by_wants.values() if member.channel not in alike)
        return next((self.members[channel] for alike in others for channel in alike), None)

    def _unsettle(self) -> None:
        vars(self).pop("subscriptions", None)

    def _unlist(self, member: Member) -> None:
        _remove_from(self._by_id, member.client_id, member.channel)
        _remove_from(self._by_wants, member.wants, member.channel)


def _remove_from(index: dict[_K, dict[Channel, None]], key: _K, channel: Channel) -> None:
    del index[key][channel]
    if not index[key]:
        del index[key]
