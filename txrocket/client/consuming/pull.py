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
from txrocket.client.consuming.handover import QueueCallback
from txrocket.client.consuming.member import Subscriptions, warn_if_like_sql
from txrocket.client.consuming.positions import Place, checked_place, offset_at
from txrocket.client.consuming.read_ahead import DEFAULT_TOTAL_BYTES
from txrocket.client.consuming.reader import Reader
from txrocket.runtime.timing import within
from txrocket.runtime.waiters import Waiters
from txrocket.wire.allocation import Allocate, allocate_averagely
from txrocket.wire.names import MASTER_ID


class PullConsumer(Consumer):
    """Gives out messages when asked. Without subscriptions it reads the queues given to `assign`.

    What a poll returned counts as handled when the next begins, or on a clean exit; with
    `auto_commit=False`, only at `commit`. Iterating over it gives one message at a time.

    Args:
        auto_commit: Whether a poll's messages count as handled without a call of `commit`.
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
        on_assign: QueueCallback | None = None,
        on_revoke: QueueCallback | None = None,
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
            on_assign=on_assign,
            on_revoke=on_revoke,
            namespace=namespace,
            credentials=credentials,
            tls=tls,
            reactor=reactor,
        )
        if not subscriptions:
            if on_assign or on_revoke:
                raise InvalidArgument("on_assign and on_revoke need subscriptions")
            if not broadcast:
                self._presence.read_for(self._session.on_wire(group))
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
        self._is_patient = False  # the program has asked for the stop, so its work has ended
        self._work_ends.wake_all()
        self._awaiting_messages.wake_all()
        await super()._stop()

    def _is_in_use(self, reader: Reader) -> bool:
        return any(its is reader for its, _ in self._given[self._last_poll_from :])

    async def _commit(self, reader: Reader) -> None:
        if self._presence.reads_for:
            await self._follow_reset(reader)
        await super()._commit(reader)

    async def _follow_reset(self, reader: Reader) -> None:
        """Apache tells only members of a reset, so there it shows as an offset that has gone back.

        One that has gone forward may be another reader's commit, and following it would skip.
        """
        master = self._routes.brokers.get(reader.queue.broker, {}).get(MASTER_ID)
        if master is None or (await self._presence.greeted(master)).get("offsetChecks") == "true":
            return
        if ours := reader.stored_offset:
            stored = await self._positions.stored(reader.queue)
            if stored is not None and stored < ours and reader.stored_offset == ours:
                (reader.seek if self._still_has(reader) else reader.move_to)(stored)

    def _is_paused(self, queue: Queue) -> bool:
        return queue in self._paused

    def _messages_arrived(self, reader: Reader) -> None:
        if reader.queue not in self._paused:
            self._awaiting_messages.wake_all()

    @deferred
    async def poll(
        self, timeout: float | None = None, max_messages: int = 256
    ) -> list[ReceivedMessage]:
        """Wait for at least one message. The list is empty after `timeout`, or on a stop.

        Args:
            timeout: The most seconds to wait. None waits for as long as the consumer runs.
            max_messages: The most messages to return.
        """
        self._require()
        if max_messages < 1:
            raise InvalidArgument("max_messages must be above 0")
        if self._auto_commit:
            self._finish_given()
        self._last_poll_from = len(self._given)
        self._work_ends.wake_all()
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
        self._counts.received += len(messages)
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
            self._counts.succeeded += len(messages)
        self._given.clear()
        self._last_poll_from = 0
        self._work_ends.wake_all()

    def _undo_poll(self) -> None:
        """For a caller in another thread that was interrupted before it saw the poll's result."""
        while len(self._given) > self._last_poll_from:
            reader, messages = self._given.pop()
            reader.put_back(messages)
        self._work_ends.wake_all()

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
            readers = self._all_readers()
            if not (
                may_pass(error) and any(self._routes.may_fail_over(r.queue.broker) for r in readers)
            ):
                raise
            await all_of(map(self._commit_surely, readers))

    @deferred
    async def queues_of(self, topic: str) -> list[Queue]:
        """List the queues of a topic that can be read, as for `assign`.

        Args:
            topic: The topic's name.
        """
        self._require()
        route = await self._routes.require(topic)
        return list(route.readable)

    @deferred
    async def assign(self, queues: Iterable[Queue], expression: str | Sql = "*") -> None:
        """Read just these queues from now on, without sharing them with the group's members.

        Args:
            queues: The queues, as `queues_of` gives them.
            expression: `"*"`, tags joined by `||`, or an `Sql` expression.
        """
        self._require()
        if self._subscriptions:
            raise InvalidArgument("a consumer either has subscriptions or is assigned queues")
        warn_if_like_sql(expression)
        wanted = set(queues)
        for topic in {queue.topic for queue in wanted}:
            if unknown := {q for q in wanted if q.topic == topic} - set(
                await self.queues_of(topic)
            ):
                raise InvalidArgument(f"there is no {min(unknown)} to read")
        if self._auto_commit:
            self._finish_given()
        self._last_poll_from = len(self._given)  # nothing is waited for
        await self._give_up_all()
        await self._positions.prepare(wanted)
        self._take(sorted(wanted), expression)

    @deferred
    async def seek(self, queue: Queue, to: int | Place) -> None:
        """Go on from another place in a queue.

        Args:
            queue: One of the queues that this consumer reads.
            to: An offset, `"first"`, `"last"` or a datetime.
        """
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
        """Leave queues out of polls until `resume`.

        Args:
            queues: The queues to pause. With none, all that it reads now are paused.
        """
        self._paused.update(queues or self._readers)
        self._tell_readers(queues)

    def resume(self, *queues: Queue) -> None:
        """Let polls return the messages of paused queues again.

        Args:
            queues: The queues to resume. With none, all are resumed.
        """
        self._paused.difference_update(queues or list(self._paused))
        self._tell_readers(queues)
        self._awaiting_messages.wake_all()

    def _tell_readers(self, queues: tuple[Queue, ...]) -> None:
        for queue in queues or list(self._readers):
            if reader := self._readers.get(queue):
                reader.set_paused(queue in self._paused)
