"""Operators' questions that only a consumer can answer, passed on to it."""

from typing import Final

from twisted.internet.defer import Deferred, gatherResults

from txrocket._errors import Refusal, RocketError
from txrocket.broker.clients.members import Member, Members
from txrocket.broker.config import BrokerConfig
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.remoting.errors import RequestTimedOut
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import log_offset_of_id
from txrocket.wire.bodies import Body, MessageQueue
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

ANSWER_TIMEOUT_S: Final = 10


class Relays:
    def __init__(self, config: BrokerConfig, lookup: Lookup, members: Members) -> None:
        self._config = config
        self._lookup = lookup
        self._members = members

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.ReportStatus, self._status)
        handlers.add(requests.ConsumeDirectly, self._consume)
        handlers.add(requests.GetMemberOffsets, self._offsets)

    def _member(self, request: requests.AboutConsumer) -> Member:
        group = self._members.consumers.get(request.consumer_group)
        for member in group.members.values() if group else ():
            if member.client_id == request.client_id:
                return member
        raise BadRequest(
            f"client {quoted(request.client_id)} of group {quoted(request.consumer_group)} "
            f"is not connected to {self._config.name}"
        )

    async def _status(self, request: requests.ReportStatus, _: Call) -> Command:
        return await _ask(self._member(request), request.command())

    async def _consume(self, request: requests.ConsumeDirectly, _: Call) -> Command:
        member, log_offset = self._member(request), log_offset_of_id(request.msg_id)
        record = None if log_offset is None else await self._lookup.at_log_offset(log_offset)
        if record is None:
            raise BadRequest(f"no message here has the offset id {quoted(request.msg_id)}")
        request.broker_name = self._config.name
        return await _ask(member, request.command(bytes(record)))

    async def _offsets(self, request: requests.GetMemberOffsets, _: Call) -> Command:
        """A member that does not answer is left out."""
        group = self._members.consumers.get(request.group)
        if group is None:
            raise BadRequest(f"group {quoted(request.group)} has no consumer online")
        members = [m for m in group.members.values() if request.client_addr in ("", m.client_id)]
        asking = [Deferred.fromCoroutine(_offsets_of(member, request)) for member in members]
        answers = zip(members, await gatherResults(asking), strict=True)
        table = {member.client_id: offsets for member, offsets in answers if offsets is not None}
        return response(fastjson.encode_bare({"consumerTable": table, "messageQueueTable": {}}))


async def _ask(member: Member, command: Command) -> Command:
    try:
        return await member.connection.request(command, ANSWER_TIMEOUT_S)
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
