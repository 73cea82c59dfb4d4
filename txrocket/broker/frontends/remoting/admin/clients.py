"""Operators' questions about connected clients, some of which only the client can answer."""

from typing import Final

from twisted.internet.defer import Deferred, gatherResults

from txrocket._errors import Refusal, RocketError
from txrocket.access.accounts import SUB
from txrocket.broker.clients.consumer_group import Member
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.frontends.remoting.sessions import RemotingChannel
from txrocket.remoting.errors import RequestTimedOut
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import Body, GroupConnections, MessageQueue
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

ANSWER_TIMEOUT_S: Final = 10


class ClientReports:
    def __init__(self, config: BrokerConfig, lookup: Lookup, members: Members) -> None:
        self._config = config
        self._lookup = lookup
        self._members = members

    def serve(self, routes: Routes) -> None:
        routes.add(requests.ReportStatus, self._status)
        routes.add(requests.GetMemberOffsets, self._offsets)
        routes.add_for_admins(requests.ConsumeDirectly, self._consume)
        routes.add_for_admins(requests.GetProducers, self._producers)
        routes.add_for_admins(requests.GetAllProducers, self._all_producers)

    def _member(self, request: requests.AboutConsumer) -> Member:
        group = self._members.consumers.get(request.consumer_group)
        for member in group.members.values() if group else ():
            if member.client_id == request.client_id:
                return member
        raise BadRequest(
            f"client {quoted(request.client_id)} of group {quoted(request.consumer_group)} "
            f"is not connected to {self._config.name}"
        )

    async def _status(
        self, request: requests.ReportStatus, session: ClientSession, _: Command
    ) -> Command:
        session.require_group(request.consumer_group)
        return await _ask(self._member(request), request.command())

    async def _consume(self, request: requests.ConsumeDirectly, *_: object) -> Command:
        member, record = self._member(request), await self._lookup.message_with_id(request.msg_id)
        data = record and await self._lookup.stored_at(record.log_offset)
        if not data:
            raise BadRequest(f"no message here has the offset id {quoted(request.msg_id)}")
        request.broker_name = self._config.name
        return await _ask(member, request.command(bytes(data)))

    async def _offsets(
        self, request: requests.GetMemberOffsets, session: ClientSession, _: Command
    ) -> Command:
        """A member that does not answer is left out."""
        session.require_group(request.group)
        session.require_topic(request.topic, SUB)
        group = self._members.consumers.get(request.group)
        if group is None:
            raise BadRequest(f"group {quoted(request.group)} has no consumer online")
        members = [m for m in group.members.values() if request.client_addr in ("", m.client_id)]
        asking = [Deferred.fromCoroutine(_offsets_of(member, request)) for member in members]
        answers = zip(members, await gatherResults(asking), strict=True)
        table = {member.client_id: offsets for member, offsets in answers if offsets is not None}
        return response(fastjson.encode_bare({"consumerTable": table, "messageQueueTable": {}}))

    def _producers(self, request: requests.GetProducers, *_: object) -> Command:
        members = self._members.producers.get(request.producer_group)
        if not members:
            raise BadRequest(f"group {quoted(request.producer_group)} has no producer connected")
        return response(fastjson.encode(GroupConnections([m.describe() for m in members.values()])))

    def _all_producers(self, *_: object) -> Command:
        table = {
            name: [
                {
                    "clientId": member.client_id,
                    "remoteIP": f"/{member.channel.peer}",
                    "language": member.language,
                    "version": member.version,
                    "lastUpdateTimestamp": int(member.seen_s * 1000),
                }
                for member in members.values()
            ]
            for name, members in self._members.producers.items()
        }
        return response(fastjson.encode({"data": table}))


async def _ask(member: Member, command: Command) -> Command:
    if not isinstance(channel := member.channel, RemotingChannel):
        raise Refusal(
            ResponseCode.REQUEST_CODE_NOT_SUPPORTED,
            f"client {quoted(member.client_id)} speaks gRPC, and cannot be asked that",
        )
    try:
        return await channel.connection.request(command, ANSWER_TIMEOUT_S)
    except RequestTimedOut as error:
        raise Refusal(ResponseCode.CONSUME_MSG_TIMEOUT, str(error)) from None


async def _offsets_of(
    member: Member, request: requests.GetMemberOffsets
) -> dict[MessageQueue, int] | None:
    try:
        reply = await _ask(member, requests.ReportOffsets(request.topic, request.group).command())
        table = fastjson.decode(reply.body, _Reported).message_queue_table
        return {fastjson.decode(key.encode(), MessageQueue): at for key, at in table.items()}
    except RocketError:
        return None


class _Reported(Body):
    message_queue_table: dict[str, int]
