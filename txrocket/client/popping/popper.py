"""Takes messages from all of a consumer's topics and brokers."""

from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, Final

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._errors import RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Queue, Sql
from txrocket.client._deferreds import all_of, quietly
from txrocket.client._following import may_pass
from txrocket.client._routes import Move
from txrocket.client.consuming.positions import GroupPositions, Place
from txrocket.client.popping.source import PopContext, Source
from txrocket.runtime.timing import Repeater, within
from txrocket.runtime.waiters import Waiters
from txrocket.wire.names import RETRY_PREFIX

_MISSING_TOPIC_S: Final = 1


class Popper:
    """Sources take turns. The group's retry topic is one, for what is left there from pulling."""

    def __init__(
        self, context: PopContext, subscriptions: Mapping[str, str | Sql], start_from: Place
    ) -> None:
        self._context = context
        self._clock, self._routes = context.session.clock, context.routes
        self._subscriptions = subscriptions
        self._start_from = start_from
        self._positions = GroupPositions(context.session, self._routes, context.group, start_from)
        self._sources: dict[tuple[str, str], Source] = {}  # by topic and broker, in turn
        self._news = Waiters()
        self._pops: set[Deferred[list[ReceivedMessage]]] = set()
        self._is_stopped = False
        self._seeker = Repeater(self._clock, _MISSING_TOPIC_S, self._seek_missing_topics)

    @property
    def queues(self) -> list[Queue]:
        topics = (topic for topic in self._subscriptions if not topic.startswith(RETRY_PREFIX))
        routes = map(self._routes.known.get, topics)
        return sorted(queue for route in routes if route for queue in route.readable)

    def faults(self) -> list[str]:
        """Any thread may ask."""
        return [*filter(None, [source.problem for source in list(self._sources.values())])]

    async def start(self) -> None:
        """For when the routes are known. A topic or broker that comes later is read whole."""
        self._follow_routes(from_oldest=self._start_from != "last")
        sources = list(self._sources.values())
        await all_of(_unless_away(Source.check, source) for source in sources)
        await self._positions.prepare(self.queues)
        await all_of(_unless_away(Source.fix_start, source) for source in sources)
        if not self._is_stopped:
            self._routes.on_change(self._follow_routes)
            self._routes.on_move(self._master_moved)
            self._seeker.start()
            with suppress(RocketError):
                await self._routes.get(RETRY_PREFIX + self._context.group)
            self._follow_routes()

    def _seek_missing_topics(self) -> None:
        for topic in self._subscriptions.keys() - self._routes.known.keys():
            self._routes.refresh(topic)

    def _follow_routes(self, from_oldest: bool = True) -> None:
        routes = map(self._routes.known.get, self._subscriptions)
        wanted = {(q.topic, q.broker) for route in routes if route for q in route.readable}
        for place in self._sources.keys() - wanted:
            self._sources.pop(place).stop_watching()
        for topic, broker in sorted(wanted - self._sources.keys()):
            expression, wake = self._subscriptions[topic], self._news.wake_all
            source = Source(self._context, topic, broker, expression, from_oldest, wake)
            self._sources[topic, broker] = source
        self._news.wake_all()

    def _master_moved(self, move: Move) -> None:
        for source in list(self._sources.values()):
            if source.broker == move.broker:
                source.follow_master()
        self._news.wake_all()

    async def take(
        self, count: Callable[[], int], timeout_s: float | None
    ) -> list[ReceivedMessage]:
        """Up to `count()` messages, or none after `timeout_s` or a stop."""
        deadline_s = None if timeout_s is None else self._clock.seconds() + timeout_s
        if timeout_s == 0:  # there is no time to be told, so each is asked
            for source in self._sources.values():
                source.may_have_messages |= not source.is_failing
        while not self._is_stopped and count():
            if ready := self._next_with_messages(watches=timeout_s != 0):
                if messages := await self._pop(ready, count()):
                    return messages
            elif deadline_s is None:
                await self._news.wait()
            elif (left_s := deadline_s - self._clock.seconds()) > 0:
                await within(self._clock, left_s, self._news.wait())
            else:
                break
        return []

    def _next_with_messages(self, watches: bool) -> Source | None:
        for source in list(self._sources.values()):
            if not source.may_have_messages and (watches or source.is_failing):
                source.watch()
        for place, source in self._sources.items():
            if source.may_have_messages:
                self._sources[place] = self._sources.pop(place)
                return source
        return None

    def _pop(self, source: Source, count: int) -> Deferred[list[ReceivedMessage]]:
        """If this is cancelled the pop goes on, and what it gets is given back."""
        wanted: Deferred[list[ReceivedMessage]] = Deferred()

        def deliver(outcome: list[ReceivedMessage] | Failure) -> list[ReceivedMessage]:
            self._pops.discard(popping)
            if not isinstance(outcome, Failure) and (wanted.called or self._is_stopped):
                self.give_back(outcome)
                outcome = []
            if not wanted.called:
                wanted.callback(outcome)  # a Failure goes to the errbacks
            return []

        self._pops.add(popping := Deferred.fromCoroutine(source.pop(count)))
        popping.addBoth(deliver)
        return wanted

    def give_back(self, untried: list[ReceivedMessage]) -> None:
        for message in untried:
            giving = self._context.receipts.give_back(message, 0, was_tried=False)
            quietly(giving, f"Giving back {message!r}")

    async def stop(self) -> None:
        self._is_stopped = True
        self._seeker.stop()
        for source in list(self._sources.values()):
            source.stop_watching()
        self._news.wake_all()
        await all_of(list(self._pops))


async def _unless_away(step: Callable[[Source], Coroutine[Any, Any, None]], source: Source) -> None:
    try:
        await step(source)
    except RocketError as error:
        if not may_pass(error):
            raise
