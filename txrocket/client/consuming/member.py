"""Being in a consumer group: its subscriptions, and the heartbeats that tell brokers of them."""

import re
from collections.abc import Mapping
from typing import Any, Final

from txrocket._errors import InvalidArgument
from txrocket._stats import ConsumerStats, Health
from txrocket._values import Credentials, Queue, Sql, Tls
from txrocket.client._deferreds import all_of, log
from txrocket.client._lifecycle import Client, State
from txrocket.client._lookout import Lookout
from txrocket.client._presence import Presence
from txrocket.client.consuming.counts import Counts
from txrocket.client.consuming.send_back import SendBacks
from txrocket.filter.tags import parse_tags
from txrocket.runtime.timing import now_ms
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    ConsumerData,
    HeartbeatData,
    MessageQueue,
    Subscription,
    SubscriptionCheck,
)
from txrocket.wire.frames import Command, response
from txrocket.wire.hashing import java_hash
from txrocket.wire.names import RETRY_PREFIX, is_topic_name

Subscriptions = Mapping[str, str | Sql]

_LIKE_SQL: Final = re.compile(
    r"[<>]|\s=|=[\s'\d]|\sIS\s+(NOT\s+)?NULL\b|\sIN\s*\(|\sBETWEEN\s+\S+\s+AND\s", re.IGNORECASE
)


class GroupMember(Client):
    _consume_type: str

    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        broadcast: bool,
        namespace: str | None,
        credentials: Credentials | None,
        tls: Tls | bool | None,
        reactor: Any,
    ) -> None:
        super().__init__(namesrv, namespace, credentials, tls, reactor)
        session, routes = self._session, self._routes
        self._group = session.checked_group(group)
        self._subscriptions = {
            session.checked_topic(t): checked_expression(e) for t, e in subscriptions.items()
        }
        self._version = now_ms(self._clock)
        self._broadcast = broadcast
        self._counts = Counts()
        self._lookout = Lookout(session, routes, keeps_in_touch=True)
        self._presence = Presence(session, routes, self._heartbeat)
        self._send_backs = SendBacks(session, routes, self._presence, group)
        session.handlers.add(requests.MembersChanged, self._members_changed)
        session.handlers.add(requests.ReportStatus, self._report_status)

    def stats(self) -> ConsumerStats:
        """What it has done and has now. It never waits, and works from any thread at any time."""
        counts = self._counts
        return ConsumerStats(
            *(counts.received, counts.succeeded, counts.failed, counts.dead_letters),
            counts.handler_seconds,
            **self._gauges() if self._state is not State.STOPPED else {},
        )

    @property
    def health(self) -> Health:
        """Whether it is running and can read all its queues, as far as it knows.

        A topic that does not exist yet, or that gives it no queue, is a problem that leaves it
        healthy. Reading this never waits, and works from any thread at any time.
        """
        if (state := self._state) is not State.RUNNING:
            return Health(False, (f"this {type(self).__name__} {state.value}",))
        missing = [
            f"there is no topic {topic} yet"
            for topic in self._subscriptions
            if topic not in self._routes.known and not topic.startswith(RETRY_PREFIX)
        ]
        faults = self._faults()
        return Health(not faults, tuple(dict.fromkeys([*faults, *missing, *self._remarks()])))

    # Other threads call these three, so each copies what it goes through.

    def _gauges(self) -> dict[str, Any]:
        raise NotImplementedError

    def _faults(self) -> list[str]:
        raise NotImplementedError

    def _remarks(self) -> list[str]:
        return []

    def _require_subscriptions(self) -> None:
        if not self._subscriptions:
            raise InvalidArgument('subscribe to at least one topic, as in {"Orders": "*"}')

    def _subscribe_to_retries(self) -> None:
        if not is_topic_name(self._session.on_wire(RETRY_PREFIX + self._group)):
            raise InvalidArgument("the group's name is too long to have a retry topic")
        self._subscriptions[RETRY_PREFIX + self._group] = "*"

    async def _look_up_queues(self) -> list[Queue]:
        """It also has a broker check each SQL92 expression."""
        topics = [topic for topic in self._subscriptions if not topic.startswith(RETRY_PREFIX)]
        routes = await all_of(map(self._routes.get, topics))
        queues = [queue for route in routes if route for queue in route.readable]
        await all_of(self._check_sql(queue) for queue in {q.topic: q for q in queues}.values())
        return queues

    async def _check_sql(self, queue: Queue) -> None:
        if isinstance(self._subscriptions[queue.topic], Sql):
            check = SubscriptionCheck(
                self._describe(queue.topic), self.client_id, self._session.on_wire(self._group)
            )
            address = self._routes.replica(queue.broker)
            await self._session.call(address, requests.CheckSubscription(), fastjson.encode(check))

    def _describe(self, topic: str) -> Subscription:
        expression, name = self._subscriptions[topic], self._session.on_wire(topic)
        if isinstance(expression, Sql):
            return Subscription(name, expression.expression, self._version, "SQL92")
        tags = sorted(parse_tags(expression) or ())
        return Subscription(
            name, expression if tags else "*", self._version, "TAG", tags, [*map(java_hash, tags)]
        )

    def _heartbeat(self) -> HeartbeatData:
        consumer = ConsumerData(
            self._session.on_wire(self._group),
            self._consume_type,
            "BROADCASTING" if self._broadcast else "CLUSTERING",
            subscription_data_set=list(map(self._describe, self._subscriptions)),
        )
        return HeartbeatData(self.client_id, [consumer] * bool(self._subscriptions))

    def _members_changed(self, *_: object) -> Command:
        for broker in list(self._routes.brokers):
            if self._routes.may_fail_over(broker):  # a new master says this first of all
                self._routes.refresh_broker(broker)
        return response()

    def _status_of_queues(self) -> dict[MessageQueue, dict[str, int]]:
        return {}

    def _report_status(self, *_: object) -> Command:
        properties = {
            "PROP_CONSUME_TYPE": self._consume_type,
            "PROP_CONSUMER_START_TIMESTAMP": str(self._version),
            "PROP_NAMESERVER_ADDR": ";".join(self._session.name_servers),
        }
        status = {
            "properties": properties,
            "subscriptionSet": list(map(self._describe, self._subscriptions)),
            "mqTable": self._status_of_queues(),
        }
        return response(fastjson.encode_bare(status))


def checked_expression(expression: str | Sql) -> str | Sql:
    if not isinstance(expression, Sql) and parse_tags(expression) == frozenset():
        raise InvalidArgument(
            f'the subscription {expression!r} names no tag; "*" takes every message'
        )
    warn_if_like_sql(expression)
    return expression


def warn_if_like_sql(expression: str | Sql) -> None:
    """Only a warning, as any text can be a tag."""
    if isinstance(expression, str) and _LIKE_SQL.search(expression):
        log.warning(
            "The subscription %r is taken as tags, and all other messages are passed over; "
            "for SQL92, subscribe with txrocket.Sql(%r)",
            expression,
            expression,
        )
