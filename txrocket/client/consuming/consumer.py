"""What the consumers that pull share: a reader for each queue of their share, and its offset."""

from os import PathLike
from pathlib import Path
from typing import Any, Final

from twisted.internet.defer import Deferred

from txrocket._errors import InvalidArgument, RocketError
from txrocket._values import Credentials, Queue, Sql, Tls
from txrocket.client._deferreds import all_of, log, quietly
from txrocket.client._following import following
from txrocket.client._lifecycle import State
from txrocket.client._routes import Move
from txrocket.client.consuming.handover import HAND_OVER_S, Announcer, Predecessors, QueueCallback
from txrocket.client.consuming.member import GroupMember, Subscriptions
from txrocket.client.consuming.positions import GroupPositions, LocalPositions, Place
from txrocket.client.consuming.read_ahead import ReadAhead
from txrocket.client.consuming.reader import ReadContext, Reader
from txrocket.client.consuming.sharing import Sharing
from txrocket.remoting.dispatch import Call
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Alarm, within
from txrocket.runtime.waiters import Waiters
from txrocket.wire import fastjson, requests
from txrocket.wire.allocation import Allocate
from txrocket.wire.bodies import (
    MessageQueue,
)
from txrocket.wire.frames import Command, response
from txrocket.wire.names import RETRY_PREFIX

REBALANCE_S: Final = 20
# While a topic is missing, or a queue cannot be taken yet.
UNSETTLED_S: Final = 1
NEARLY_SETTLED_S: Final = 0.2
COMMIT_S: Final = 1
IDLE_COMMIT_S: Final = 0.1


class Consumer(GroupMember):
    """What the push consumer and the pull consumer have in common.

    Args:
        group: The consumer group, whose members share the messages and one offset for each queue.
        subscriptions: For each topic, `"*"`, tags joined by `||`, or an `Sql` expression.
        broadcast: Whether every member gets every message, and keeps its own offsets.
        start_from: Where a new group starts: `"first"`, `"last"` or a datetime. A topic or a queue
            that appears later is read whole.
        allocate: The function that shares a topic's queues out. All members must use the same.
        offsets_file: Where a broadcast consumer keeps its offsets from one run to the next.
        max_buffered: How many messages of each queue are read ahead.
        max_buffered_bytes: How many bytes of each queue are read ahead.
        max_total_buffered_bytes: How many bytes of all queues together are read ahead.
        on_assign: A function that is called with the list of queues that this member has gained,
            before any of their messages is given out. It runs where handlers run, and has 30
            seconds.
        on_revoke: A function that is called with the list of queues that this member gives up,
            also at a stop. It runs where handlers run, after the work on those queues has ended
            and before the next owner begins, and has 30 seconds.
    """

    _keeps_order = False

    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        *,
        broadcast: bool,
        start_from: Place,
        allocate: Allocate,
        offsets_file: str | PathLike[str] | None,
        max_buffered: int,
        max_buffered_bytes: int,
        max_total_buffered_bytes: int,
        on_assign: QueueCallback | None,
        on_revoke: QueueCallback | None,
        namespace: str | None,
        credentials: Credentials | None,
        tls: Tls | bool | None,
        reactor: Any,
    ) -> None:
        super().__init__(
            namesrv, group, subscriptions, broadcast, namespace, credentials, tls, reactor
        )
        session, routes = self._session, self._routes
        if min(max_buffered, max_buffered_bytes) < 1:
            raise InvalidArgument("max_buffered and max_buffered_bytes must be above 0")
        if max_total_buffered_bytes < 1:
            raise InvalidArgument("max_total_buffered_bytes must be above 0")
        if offsets_file and not broadcast:
            raise InvalidArgument(
                "offsets_file is for broadcast=True; brokers keep a group's offsets"
            )
        self._sharing = Sharing(
            session,
            routes,
            self._presence,
            group,
            None if broadcast else allocate,
            self._rebalance_soon,
        )
        self._positions = (
            LocalPositions(
                session, routes, group, start_from, Path(offsets_file) if offsets_file else None
            )
            if broadcast
            else GroupPositions(session, routes, group, start_from)
        )
        self._read_ahead = ReadAhead(self._clock, max_total_buffered_bytes)
        self._context = ReadContext(
            *(session, routes, self._presence, self._positions, group),
            *(max_buffered, max_buffered_bytes, self._read_ahead, self._messages_arrived),
        )
        self._readers: dict[Queue, Reader] = {}
        self._leaving: dict[Queue, Reader] = {}  # stopped, and still to be finished and committed
        self._departures, self._work_ends = Waiters(), Waiters()
        self._is_patient = True  # until a stop has waited long enough
        self._predecessors = Predecessors(session, routes, group)
        self._announcer = Announcer(self._clock, on_assign, on_revoke)
        self._sharing_faults: dict[str, str] = {}  # by topic
        self._rebalances = Coalesced(lambda: quietly(self._rebalance(), "Sharing out the queues"))
        self._rebalance_alarm = Alarm(self._clock, self._rebalances.run)
        self._commits = Coalesced(lambda: Deferred.fromCoroutine(self._commit_all()))
        self._committer = Alarm(self._clock, self._commit_in_background)
        routes.on_move(self._master_moved)
        self._presence.on_reconnect(self._reconnected)
        session.handlers.add(requests.MoveOffsets, self._move_offsets)
        session.handlers.add(requests.ReportOffsets, self._report_offsets)

    @property
    def queues(self) -> list[Queue]:
        """The queues that it reads at present, without those of its group's retry topic."""
        return sorted(
            queue for queue in list(self._readers) if not queue.topic.startswith(RETRY_PREFIX)
        )

    def _gauges(self) -> dict[str, Any]:
        readers = list(self._readers.values())
        lags = [lag for reader in readers if (lag := reader.lag) is not None]
        return {
            "buffered_messages": sum(len(reader.buffer) for reader in readers),
            "queues": len(self.queues),
            "lag": sum(lags)
            if self._state is State.RUNNING and len(lags) == len(readers)
            else None,
        }

    def _faults(self) -> list[str]:
        problems = [reader.problem for reader in list(self._readers.values())]
        return [*filter(None, problems), *list(self._sharing_faults.values())]

    def _remarks(self) -> list[str]:
        return self._sharing.remarks()

    def _messages_arrived(self, reader: Reader) -> None:
        raise NotImplementedError

    async def _start(self) -> None:
        await self._positions.prepare(await self._look_up_queues())
        await self._presence.beat_all()
        self._routes.on_change(self._rebalance_soon)
        self._committer.set(COMMIT_S)
        await self._rebalances.run()

    async def _stop(self) -> None:
        self._rebalance_alarm.clear()
        self._committer.clear()
        await self._rebalances.idle()
        await self._give_up_all()
        self._presence.stop()
        self._positions.flush()

    # Which queues are ours

    @property
    def _is_active(self) -> bool:
        return self._state in (State.STARTING, State.RUNNING)

    def _rebalance_soon(self, delay_s: float = 0) -> None:
        if self._is_active:
            self._rebalance_alarm.set_by(delay_s)

    def _members_changed(self, *_: object) -> Command:
        self._rebalance_soon()
        return super()._members_changed()

    def _master_moved(self, move: Move) -> None:
        for queue, reader in list(self._readers.items()):
            if queue.broker == move.broker:
                reader.follow_master()
        self._commit_soon(0)
        self._rebalance_soon()

    async def _rebalance(self) -> None:
        self._rebalance_soon(REBALANCE_S)
        await all_of(map(self._rebalance_topic, self._subscriptions))

    async def _rebalance_topic(self, topic: str) -> None:
        try:
            share = await self._sharing.share_of(topic)
            self._sharing_faults.pop(topic, None)
            if share is not None and self._is_active:
                self._give_up([q for q in self._readers if q.topic == topic and q not in share])
                wanted = [q for q in share if q not in self._readers and q not in self._leaving]
                self._take(await self._claim(topic, wanted), self._subscriptions[topic])
            if share is not None and self._readers.keys() >= share:
                return
        except RocketError as error:
            log.warning("Cannot share out topic %s, and will try again: %s", topic, error)
            self._sharing_faults[topic] = f"cannot share out topic {topic}: {error}"
            self._routes.refresh(topic)
        is_nearly_settled = self._predecessors.is_about_to_end(topic)
        self._rebalance_soon(NEARLY_SETTLED_S if is_nearly_settled else UNSETTLED_S)

    async def _claim(self, topic: str, queues: list[Queue]) -> list[Queue]:
        """Which of these may be read now."""
        return await self._predecessors.released(topic, queues, self._sharing.has_others(topic))

    def _take(self, queues: list[Queue], expression: str | Sql) -> None:
        self._read_ahead.divide_among(len(self._readers) + len(queues))
        readers = [Reader(self._context, queue, expression) for queue in queues]
        for reader in readers:
            self._readers[reader.queue] = reader
            reader.set_paused(self._is_paused(reader.queue))
        if queues and self._announcer.cares_for(queues[0].topic):
            quietly(self._announce(readers), "Taking queues")
        else:
            self._begin_reading(readers)

    async def _announce(self, readers: list[Reader]) -> None:
        if self._state is State.STARTING:  # so that the callback can use the consumer
            await self._awaiting_start.wait()
        if self._is_active:
            await self._announcer.assigned([r.queue for r in readers if self._still_has(r)])
            self._begin_reading(readers)

    def _begin_reading(self, readers: list[Reader]) -> None:
        for reader in readers:
            if self._is_active and self._still_has(reader) and not reader.is_reading:
                reader.start()

    def _still_has(self, reader: Reader) -> bool:
        return self._readers.get(reader.queue) is reader

    def _all_readers(self) -> list[Reader]:
        return [*self._readers.values(), *self._leaving.values()]

    def _is_paused(self, queue: Queue) -> bool:
        return False

    def _give_up(self, queues: list[Queue]) -> None:
        """Each goes when it is ready, but those that `on_revoke` is told of go together."""
        readers = {queue: self._readers.pop(queue) for queue in queues}
        self._leaving |= readers
        for reader in readers.values():
            reader.stop()
        together = [
            readers.pop(queue) for queue in queues if self._announcer.cares_for(queue.topic)
        ]
        for some in filter(None, [together, *([reader] for reader in readers.values())]):
            quietly(self._hand_over(some), "Handing queues over")

    async def _give_up_all(self) -> None:
        self._give_up(list(self._readers))
        while self._leaving:
            await self._departures.wait()

    async def _hand_over(self, readers: list[Reader]) -> None:
        try:
            await all_of(map(self._wait_for_work, readers))
            await self._announcer.revoked([reader.queue for reader in readers])
            await all_of(quietly(self._let_go(r), f"Handing over {r.queue}") for r in readers)
        finally:
            for reader in readers:
                del self._leaving[reader.queue]
            self._departures.wake_all()

    async def _wait_for_work(self, reader: Reader) -> None:
        deadline_s = self._clock.seconds() + HAND_OVER_S
        while self._is_in_use(reader) and self._is_patient:
            if self._keeps_order or not self._is_active:
                await self._work_ends.wait()
            elif (left_s := deadline_s - self._clock.seconds()) > 0:
                await within(self._clock, left_s, self._work_ends.wait())
            else:
                log.warning("Giving up %s with messages unfinished, which come again", reader.queue)
                return

    def _is_in_use(self, reader: Reader) -> bool:
        """Whether the program is at work on its messages. `_work_ends` tells of a change."""
        raise NotImplementedError

    async def _let_go(self, reader: Reader) -> None:
        await self._commit_surely(reader)

    def _is_ours(self, queue: Queue) -> bool:
        """False while another member may have a queue that we have a reader for."""
        return True

    # Offsets

    async def _commit(self, reader: Reader) -> None:
        if self._is_ours(reader.queue):  # or this could undo the progress of its new owner
            await reader.commit()

    async def _commit_surely(self, reader: Reader) -> None:
        """For a commit that no later one would make up for."""
        await following(self._routes, reader.queue.broker, lambda: self._commit(reader))

    def _reconnected(self, address: str) -> None:
        """A broker that was killed has lost the commits that it had not saved."""
        for reader in self._all_readers():
            if address in self._routes.brokers.get(reader.queue.broker, {}).values():
                reader.doubt_commit()
        self._commit_soon(0)

    def _commit_soon(self, delay_s: float = IDLE_COMMIT_S) -> None:
        if self._is_active:
            self._committer.set_by(delay_s)

    def _commit_in_background(self) -> None:
        self._commit_soon(COMMIT_S)
        if not self._commits.is_running:
            # Quietly: a broker that is away has been reported by its readers.
            self._commits.run().addErrback(lambda failure: log.debug("Commit: %s", failure.value))

    async def _commit_all(self) -> None:
        await all_of(map(self._commit, self._all_readers()))
        self._positions.flush()

    def _move_offsets(self, _: requests.MoveOffsets, call: Call) -> Command:
        table = fastjson.decode(call.command.body, dict[str, dict[str, int]])["offsetTable"]
        offsets = {fastjson.decode(key.encode(), MessageQueue): at for key, at in table.items()}
        for queue, reader in list(self._readers.items()):
            if (offset := offsets.get(self._session.wire_queue(queue))) is not None:
                reader.seek(offset)
        for queue, reader in self._leaving.items():
            if (offset := offsets.get(self._session.wire_queue(queue))) is not None:
                reader.move_to(offset)  # or its last commit would undo the reset
        self._commit_in_background()
        return response()

    def _report_offsets(self, request: requests.ReportOffsets, _: Call) -> Command:
        # With those that are leaving, as their next owners wait until they are no longer listed.
        offsets = {self._session.wire_queue(r.queue): r.finished_to for r in self._all_readers()}
        table = {q: at for q, at in offsets.items() if q.topic == request.topic and at is not None}
        return response(fastjson.encode_bare({"messageQueueTable": table, "consumerTable": {}}))

    def _status_of_queues(self) -> dict[MessageQueue, dict[str, int]]:
        return {
            self._session.wire_queue(queue): {
                "commitOffset": -1 if reader.finished_to is None else reader.finished_to,
                "cachedMsgCount": len(reader.buffer),
                "cachedMsgSizeInMiB": reader.buffered_bytes >> 20,
                "locked": self._holds_lock(queue),
            }
            for queue, reader in self._readers.items()
        }

    def _holds_lock(self, queue: Queue) -> bool:
        return False
