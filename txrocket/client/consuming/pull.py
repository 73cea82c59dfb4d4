"""The pull consumer."""

from collections.abc import AsyncIterator, Iterable
from os import PathLike
from typing import Any

from twisted.internet.defer import Deferred

from txrocket._errors import InvalidArgument, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Queue, Sql, Tls
from txrocket.client._deferreds import all_of, deferred
from txrocket.client._following import may_pass
from txrocket.client._lifecycle import State
from txrocket.client.consuming.consumer import Consumer
from txrocket.client.consuming.member import Subscriptions
from txrocket.client.consuming.positions import Place, checked_place, offset_at
from txrocket.client.consuming.read_ahead import DEFAULT_TOTAL_BYTES
from txrocket.client.consuming.reader import Reader
from txrocket.runtime.timing import within
from txrocket.runtime.waiters import Waiters
from txrocket.wire.allocation import Allocate, allocate_averagely


class PullConsumer(Consumer):
    """Gives out messages when asked. Without subscriptions it reads the queues given to `assign`.

    What a poll returned counts as handled when the next begins, or on a clean exit; with
    `auto_commit=False`, only at `commit`.
    """

    _consume_type = "CONSUME_ACTIVELY"

    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions | None = None,
        *,
        start_from: Place = "last",
        auto_commit: bool = True,
        broadcast: bool = False,
        allocate: Allocate = allocate_averagely,
        offsets_file: str | PathLike[str] | None = None,
        max_buffered: int = 1000,
        max_buffered_bytes: int = 16 * 1024 * 1024,
        max_total_buffered_bytes: int = DEFAULT_TOTAL_BYTES,
        namespace: str | None = None,
        credentials: Credentials | None = None,
        tls: Tls | bool | None = None,
        reactor: Any = None,
    ) -> None:
        super().__init__(
            namesrv,
            group,
            subscriptions or {},
            broadcast=broadcast,
            start_from=start_from,
            allocate=allocate,
            offsets_file=offsets_file,
            max_buffered=max_buffered,
            max_buffered_bytes=max_buffered_bytes,
            max_total_buffered_bytes=max_total_buffered_bytes,
            namespace=namespace,
            credentials=credentials,
            tls=tls,
            reactor=reactor,
        )
        self._auto_commit = auto_commit
        self._paused: set[Queue] = set()
        self._given: list[tuple[Reader, list[ReceivedMessage]]] = []
        self._last_poll_from = 0
        self._awaiting_messages = Waiters()
        self._polls = 0
        self._last_poll_of: dict[Queue, int] = {}  # so that the queues take turns

    def _exit(self, is_clean: bool) -> Deferred[None]:
        if not is_clean:
            self._given.clear()
        return self.stop()

    async def _stop(self) -> None:
        if self._auto_commit:
            self._finish_given()
        self._awaiting_messages.wake_all()
        await super()._stop()

    def _is_paused(self, queue: Queue) -> bool:
        return queue in self._paused

    def _messages_arrived(self, reader: Reader) -> None:
        if reader.queue not in self._paused:
            self._awaiting_messages.wake_all()

    @deferred
    async def poll(
        self, timeout: float | None = None, max_messages: int = 256
    ) -> list[ReceivedMessage]:
        """Waits for at least one message. The list is empty after `timeout`, or on a stop."""
        self._require()
        if max_messages < 1:
            raise InvalidArgument("max_messages must be above 0")
        if self._auto_commit:
            self._finish_given()
        self._last_poll_from = len(self._given)
        arrival = Deferred.fromCoroutine(self._arrival())
        await (arrival if timeout is None else within(self._clock, max(timeout, 0), arrival))
        messages: list[ReceivedMessage] = []
        readers = self._readers_with_messages()
        self._polls += 1
        for reader in sorted(readers, key=lambda each: self._last_poll_of.get(each.queue, 0)):
            if len(messages) < max_messages:
                self._last_poll_of[reader.queue] = self._polls
                self._given.append((reader, taken := reader.take(max_messages - len(messages))))
                messages += taken
        return messages

    def _readers_with_messages(self) -> list[Reader]:
        if self._state is not State.RUNNING:
            return []
        return [r for queue, r in self._readers.items() if r.buffer and queue not in self._paused]

    async def _arrival(self) -> None:
        while self._state is State.RUNNING and not self._readers_with_messages():
            await self._awaiting_messages.wait()

    def _finish_given(self) -> None:
        for reader, messages in self._given:
            reader.finish(messages)
        self._given.clear()
        self._last_poll_from = 0

    def _undo_poll(self) -> None:
        """For a caller in another thread that was interrupted before it saw the poll's result."""
        while len(self._given) > self._last_poll_from:
            reader, messages = self._given.pop()
            reader.put_back(messages)

    async def __aiter__(self) -> AsyncIterator[ReceivedMessage]:
        # One at a time, so that leaving the loop leaves nothing given out but not seen.
        while self._state is State.RUNNING:
            for message in await self.poll(max_messages=1):
                yield message

    @deferred
    async def commit(self) -> None:
        """Count all that has been polled as handled, and store that now."""
        self._require()
        self._finish_given()
        try:
            await self._commits.run()
        except RocketError as error:
            readers = list(self._readers.values())
            if not (
                may_pass(error) and any(self._routes.may_fail_over(r.queue.broker) for r in readers)
            ):
                raise
            await all_of(map(self._commit_surely, readers))

    @deferred
    async def queues_of(self, topic: str) -> list[Queue]:
        """All that can be read, for `assign`."""
        self._require()
        route = await self._routes.require(topic)
        return list(route.readable)

    @deferred
    async def assign(self, queues: Iterable[Queue], expression: str | Sql = "*") -> None:
        """Read just these from now on, without sharing them with the group's other members."""
        self._require()
        if self._subscriptions:
            raise InvalidArgument("a consumer either has subscriptions or is assigned queues")
        wanted = set(queues)
        for topic in {queue.topic for queue in wanted}:
            if unknown := {q for q in wanted if q.topic == topic} - set(
                await self.queues_of(topic)
            ):
                raise InvalidArgument(f"there is no {min(unknown)} to read")
        if self._auto_commit:
            self._finish_given()
        for queue in list(self._readers):
            self._give_up(queue)
        await all_of(list(self._leaving.values()))
        await self._positions.prepare(wanted)
        self._take(sorted(wanted), expression)

    @deferred
    async def seek(self, queue: Queue, to: int | Place) -> None:
        """Go on from an offset, from "first" or "last", or from a time."""
        self._require()
        if not isinstance(to, int):
            self._reader_of(queue)
            to = await offset_at(self._session, self._routes, queue, checked_place(to))
        if to < 0:
            raise InvalidArgument("an offset cannot be negative")
        self._reader_of(queue).seek(to)

    def _reader_of(self, queue: Queue) -> Reader:
        if queue not in self._readers:
            raise InvalidArgument(f"{queue} is not among this consumer's queues")
        return self._readers[queue]

    def pause(self, *queues: Queue) -> None:
        """Leave these out of polls until `resume`; with none given, all of its queues."""
        self._paused.update(queues or self._readers)
        self._tell_readers(queues)

    def resume(self, *queues: Queue) -> None:
        self._paused.difference_update(queues or list(self._paused))
        self._tell_readers(queues)
        self._awaiting_messages.wake_all()

    def _tell_readers(self, queues: tuple[Queue, ...]) -> None:
        for queue in queues or list(self._readers):
            if reader := self._readers.get(queue):
                reader.set_paused(queue in self._paused)
