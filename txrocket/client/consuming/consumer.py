"""What the consumers that pull share: a reader for each queue of their share, and its offset."""

from os import PathLike
from pathlib import Path
from typing import Any, Final

from twisted.internet.defer import Deferred

from txrocket._errors import InvalidArgument, Refusal, RocketError
from txrocket._values import Credentials, Queue, Sql, Tls
from txrocket.client._deferreds import all_of, log, quietly
from txrocket.client._following import following
from txrocket.client._lifecycle import State
from txrocket.client._routes import SETTLE_S, Move
from txrocket.client.consuming.member import GroupMember, Subscriptions
from txrocket.client.consuming.positions import GroupPositions, LocalPositions, Place
from txrocket.client.consuming.read_ahead import ReadAhead
from txrocket.client.consuming.reader import ReadContext, Reader
from txrocket.remoting.dispatch import Call
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Alarm
from txrocket.wire import fastjson, requests
from txrocket.wire.allocation import Allocate
from txrocket.wire.bodies import (
    MemberList,
    MessageQueue,
)
from txrocket.wire.frames import Command, response
from txrocket.wire.names import RETRY_PREFIX

REBALANCE_S: Final = 20
# While a topic is missing, or a queue cannot be taken yet.
UNSETTLED_S: Final = 1
COMMIT_S: Final = 1
IDLE_COMMIT_S: Final = 0.1


class Consumer(GroupMember):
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
        self._allocate = allocate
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
        self._leaving: dict[Queue, Deferred[None]] = {}
        self._rebalances = Coalesced(lambda: quietly(self._rebalance(), "Sharing out the queues"))
        self._rebalance_alarm = Alarm(self._clock, self._rebalances.run)
        self._commits = Coalesced(lambda: Deferred.fromCoroutine(self._commit_all()))
        self._committer = Alarm(self._clock, self._commit_in_background)
        self._known_members: dict[str, set[str]] = {}  # by topic
        routes.on_move(self._master_moved)
        session.handlers.add(requests.MoveOffsets, self._move_offsets)
        session.handlers.add(requests.ReportOffsets, self._report_offsets)

    @property
    def queues(self) -> list[Queue]:
        """Those that it reads at present."""
        return sorted(
            queue for queue in list(self._readers) if not queue.topic.startswith(RETRY_PREFIX)
        )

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
        for queue in list(self._readers):
            self._give_up(queue)
        await all_of(list(self._leaving.values()))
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
            share = await self._share_of(topic)
            if share is not None and self._is_active:
                for queue in [q for q in self._readers if q.topic == topic and q not in share]:
                    self._give_up(queue)
                wanted = [q for q in share if q not in self._readers and q not in self._leaving]
                self._take(await self._claim(wanted), self._subscriptions[topic])
            if share is not None and self._readers.keys() >= share:
                return
        except RocketError as error:
            log.warning("Cannot share out topic %s, and will try again: %s", topic, error)
            self._routes.refresh(topic)
        self._rebalance_soon(UNSETTLED_S)

    async def _share_of(self, topic: str) -> set[Queue] | None:
        """None while that cannot be known."""
        route = await self._routes.get(topic)
        if route is None:
            return None
        if self._broadcast or not route.readable:
            return set(route.readable)
        brokers = list(dict.fromkeys(queue.broker for queue in route.readable))
        members = set(await self._members(brokers))
        if self.client_id not in members:
            await self._presence.beat_all()
            return None
        # Those whom a new master does not list may be about to find it.
        unsettled_s = SETTLE_S - min(map(self._routes.seconds_since_change, brokers))
        if unsettled_s > 0 and (missing := self._known_members.get(topic, members) - members):
            members |= missing
            self._rebalance_soon(unsettled_s)
        self._known_members[topic] = members
        return set(self._allocate(self.client_id, sorted(members), sorted(route.readable)))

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

    async def _claim(self, queues: list[Queue]) -> list[Queue]:
        """Which of these may be read now."""
        return queues

    def _take(self, queues: list[Queue], expression: str | Sql) -> None:
        self._read_ahead.divide_among(len(self._readers) + len(queues))
        for queue in queues:
            reader = self._readers[queue] = Reader(self._context, queue, expression)
            reader.set_paused(self._is_paused(queue))
            if self._is_active:
                reader.start()

    def _is_paused(self, queue: Queue) -> bool:
        return False

    def _give_up(self, queue: Queue) -> None:
        reader = self._readers.pop(queue)
        reader.stop()
        leaving = self._leaving[queue] = quietly(self._hand_over(reader), f"Handing over {queue}")
        leaving.addCallback(lambda _: self._left(queue))

    def _left(self, queue: Queue) -> None:
        del self._leaving[queue]

    async def _hand_over(self, reader: Reader) -> None:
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

    def _commit_soon(self, delay_s: float = IDLE_COMMIT_S) -> None:
        if self._is_active:
            self._committer.set_by(delay_s)

    def _commit_in_background(self) -> None:
        self._commit_soon(COMMIT_S)
        if not self._commits.is_running:
            # Quietly: a broker that is away has been reported by its readers.
            self._commits.run().addErrback(lambda failure: log.debug("Commit: %s", failure.value))

    async def _commit_all(self) -> None:
        await all_of(map(self._commit, list(self._readers.values())))
        self._positions.flush()

    def _move_offsets(self, _: requests.MoveOffsets, call: Call) -> Command:
        table = fastjson.decode(call.command.body, dict[str, dict[str, int]])["offsetTable"]
        offsets = {fastjson.decode(key.encode(), MessageQueue): at for key, at in table.items()}
        for queue, reader in list(self._readers.items()):
            if (offset := offsets.get(self._session.wire_queue(queue))) is not None:
                reader.seek(offset)
        self._commit_in_background()
        return response()

    def _report_offsets(self, request: requests.ReportOffsets, _: Call) -> Command:
        offsets = {
            self._session.wire_queue(queue): reader.finished_to
            for queue, reader in self._readers.items()
        }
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
