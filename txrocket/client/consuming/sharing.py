"""Which of a topic's queues fall to this member of a group."""

from collections.abc import Callable

import attrs

from txrocket._errors import Refusal, RocketError
from txrocket._values import Queue
from txrocket.client._deferreds import log
from txrocket.client._presence import Presence
from txrocket.client._routes import SETTLE_S, Routes
from txrocket.client._session import Session
from txrocket.wire import fastjson, requests
from txrocket.wire.allocation import Allocate
from txrocket.wire.bodies import MemberList
from txrocket.wire.names import RETRY_PREFIX


@attrs.define(eq=False)
class Sharing:
    """Each member works its share out for itself, from the same lists of members and queues."""

    _session: Session
    _routes: Routes
    _presence: Presence
    _group: str
    _allocate: Allocate | None  # None for a broadcast, in which each has all
    _ask_again_in: Callable[[float], None]
    _known_members: dict[str, set[str]] = attrs.Factory(dict)  # by topic
    # By topic: among which members it got nothing, and that in words.
    _left_out: dict[str, tuple[set[str], str]] = attrs.Factory(dict)

    def has_others(self, topic: str) -> bool:
        return len(self._known_members.get(topic, ())) > 1

    def remarks(self) -> list[str]:
        """Any thread may ask."""
        return [words for _, words in list(self._left_out.values())]

    async def share_of(self, topic: str) -> set[Queue] | None:
        """None while that cannot be known."""
        route, client_id = await self._routes.get(topic), self._session.client_id
        if route is None:
            return None
        if self._allocate is None or not route.readable:
            return set(route.readable)
        brokers = list(dict.fromkeys(queue.broker for queue in route.readable))
        members = set(await self._members(brokers))
        if client_id not in members:
            await self._presence.beat_all()
            return None
        # Those whom a new master does not list may be about to find it.
        unsettled_s = SETTLE_S - min(map(self._routes.seconds_since_change, brokers))
        if unsettled_s > 0 and (missing := self._known_members.get(topic, members) - members):
            members |= missing
            self._ask_again_in(unsettled_s)
        self._known_members[topic] = members
        share = set(self._allocate(client_id, sorted(members), sorted(route.readable)))
        if share or topic.startswith(RETRY_PREFIX):
            self._left_out.pop(topic, None)
        else:
            self._note_left_out(topic, members, len(route.readable))
        return share

    def _note_left_out(self, topic: str, members: set[str], queue_count: int) -> None:
        words = (
            f"this member of group {self._group} gets no queue of topic {topic} "
            f"(queues: {queue_count}, members: {len(members)})"
        )
        if self._left_out.get(topic) != (members, words):
            self._left_out[topic] = members, words
            log.warning("Idle: %s; give the topic more queues, or have the group pop", words)

    async def _members(self, brokers: list[str]) -> list[str]:
        for broker in brokers:
            try:
                await self._presence.greeted(address := self._routes.replica(broker))
                request = requests.ListMembers(self._session.on_wire(self._group))
                reply = await self._session.call(address, request)
                return fastjson.decode(reply.body, MemberList).consumer_id_list
            except Refusal:
                break
            except RocketError:
                if broker == brokers[-1]:
                    raise
        return []
