"""A client's requests about its groups: heartbeats, members, filters and queue locks."""

from typing import Final

from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.consuming.filters import Filters
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.term import CurrentTerm
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    HeartbeatData,
    LockedQueues,
    MemberList,
    QueuesToLock,
    SubscriptionCheck,
)
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command, response

MAX_HEARTBEAT_BYTES: Final = 4 * 1024 * 1024


class ClientRequests:
    def __init__(self, members: Members, filters: Filters, term: CurrentTerm) -> None:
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

    def _heartbeat(self, _: object, session: ClientSession, command: Command) -> Command:
        if len(command.body) > MAX_HEARTBEAT_BYTES:
            raise BadRequest(f"a heartbeat has at most {MAX_HEARTBEAT_BYTES} bytes")
        heartbeat = fastjson.decode(command.body, HeartbeatData)
        self._members.heartbeat(session, heartbeat, command.language, command.version)
        # Without this field a client must assume that a delivery time would be ignored.
        return response(timers=True)

    def _unregister(
        self, request: requests.UnregisterClient, session: ClientSession, _: Command
    ) -> Command:
        self._members.unregister(session, request.producer_group, request.consumer_group)
        return response()

    def _list_members(
        self, request: requests.ListMembers, session: ClientSession, _: Command
    ) -> Command:
        client_ids = self._members.client_ids(session, request.consumer_group)
        return response(fastjson.encode(MemberList(client_ids)))

    def _check_subscription(self, _: object, __: ClientSession, command: Command) -> Command:
        """Java consumers ask this as they start, and refuse to if the answer is no."""
        if subscription := fastjson.decode(command.body, SubscriptionCheck).subscription_data:
            self._filters.compile(subscription.expression_type, subscription.sub_string)
        return response()

    def _lock(self, _: object, session: ClientSession, command: Command) -> Command:
        wanted, locks = fastjson.decode(command.body, QueuesToLock), self._term().locks()
        granted = locks.lock(session, wanted.consumer_group, wanted.client_id, wanted.mq_set)
        return response(fastjson.encode(LockedQueues(granted)))

    def _unlock(self, _: object, session: ClientSession, command: Command) -> Command:
        held = fastjson.decode(command.body, QueuesToLock)
        self._term().locks().unlock(session, held.consumer_group, held.client_id, held.mq_set)
        return response()
