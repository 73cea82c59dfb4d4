"""A client's requests about its groups: heartbeats, members, filters and queue locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, cast

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.access.accounts import AccessDenied
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.consuming.filters import Filters
from txrocket.broker.frontends.remoting.long_bodies import decode_in_slices, decode_short
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.frontends.remoting.sessions import RemotingChannel
from txrocket.broker.term import CurrentTerm
from txrocket.remoting.connection import Connection
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    Farewell,
    HeartbeatData,
    LockedQueues,
    MemberList,
    QueuesToLock,
    SubscriptionCheck,
)
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command, response

_log = Logger()

MAX_HEARTBEAT_BYTES: Final = 4 * 1024 * 1024


class ClientRequests:
    def __init__(
        self, clock: IReactorTime, members: Members, filters: Filters, term: CurrentTerm
    ) -> None:
        self._clock = clock
        self._members = members
        self._filters = filters
        self._term = term

    def serve(self, routes: Routes) -> None:
        routes.add(requests.Heartbeat, self._heartbeat)
        routes.add(requests.UnregisterClient, self._unregister)
        routes.add(requests.ListMembers, self._list_members)
        routes.add(requests.CheckSubscription, self._check_subscription)
        routes.add(requests.LockQueues, self._lock)
        routes.add(requests.UnlockQueues, self._unlock)

    async def _heartbeat(
        self, request: requests.Heartbeat, session: ClientSession, command: Command
    ) -> Command:
        channel = cast(RemotingChannel, session.channel)
        if request.reads_for and channel.connection.is_open:
            self._members.note_outside_reader(session, request.reads_for)
        channel.language = command.language
        try:
            return await self._take_heartbeat(session, command)
        except AccessDenied:
            raise  # which the session has logged
        except RocketError as error:
            # Clients ignore the answer, and just never get a message. They also try without end.
            if not channel.has_had_heartbeat_refused:
                _log.warn(
                    "Refused a heartbeat from {peer}: {why}", peer=channel.peer, why=str(error)
                )
            channel.has_had_heartbeat_refused = True
            raise

    async def _take_heartbeat(self, session: ClientSession, command: Command) -> Command:
        if len(command.body) > MAX_HEARTBEAT_BYTES:
            raise BadRequest(f"a heartbeat has at most {MAX_HEARTBEAT_BYTES} bytes")
        with _in_order(session) as connection:
            heartbeat = await decode_in_slices(self._clock, command.body, HeartbeatData)
            if heartbeat.without_sub:  # we never offer that, so it was the last broker here
                return response(IS_SUB_CHANGE=True)  # which makes it send all next time
            if connection.is_open:
                await self._members.heartbeat(session, heartbeat, command.language, command.version)
        # Without these fields a client must assume that what they name would be ignored.
        return response(timers=True, exactRetries=True, offsetChecks=True, transactionTimers=True)

    def _unregister(
        self, request: requests.UnregisterClient, session: ClientSession, command: Command
    ) -> Command:
        left = Farewell(request.producer_group, request.consumer_group)
        if command.body and left == Farewell():
            left = decode_short(command.body, Farewell)
        self._members.unregister(session, left.producer_group, left.consumer_group)
        return response()

    def _list_members(
        self, request: requests.ListMembers, session: ClientSession, _: Command
    ) -> Command:
        client_ids = self._members.client_ids(session, request.consumer_group)
        return response(fastjson.encode(MemberList(client_ids)))

    def _check_subscription(self, _: object, __: ClientSession, command: Command) -> Command:
        """Java consumers ask this as they start, and refuse to if the answer is no."""
        if subscription := decode_short(command.body, SubscriptionCheck).subscription_data:
            self._filters.compile(subscription.expression_type, subscription.sub_string)
        return response()

    async def _lock(self, _: object, session: ClientSession, command: Command) -> Command:
        with _in_order(session):
            wanted = await decode_in_slices(self._clock, command.body, QueuesToLock)
            group, locks = wanted.consumer_group, self._term().locks()
            granted = await locks.lock(session, group, wanted.client_id, wanted.mq_set)
        return response(fastjson.encode(LockedQueues(granted)))

    async def _unlock(self, _: object, session: ClientSession, command: Command) -> Command:
        with _in_order(session):
            held = await decode_in_slices(self._clock, command.body, QueuesToLock)
            locks = self._term().locks()
            await locks.unlock(session, held.consumer_group, held.client_id, held.mq_set)
        return response()


@contextmanager
def _in_order(session: ClientSession) -> Iterator[Connection]:
    """Hold the client's later requests back, so that an unlock cannot overtake a long lock."""
    connection = cast(RemotingChannel, session.channel).connection
    connection.pause(reason := object())
    try:
        yield connection
    finally:
        connection.resume(reason)
