"""Operators' questions that only a consumer can answer, passed on to it."""

from typing import Final

from txrocket.broker.config import BrokerConfig
from txrocket.broker.members import Member, Members
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.store.lookup import Lookup
from txrocket.wire import requests
from txrocket.wire.addresses import log_offset_of_id
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command

ANSWER_TIMEOUT_S: Final = 10


class Relays:
    def __init__(self, config: BrokerConfig, lookup: Lookup, members: Members) -> None:
        self._config = config
        self._lookup = lookup
        self._members = members

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.ReportStatus, self._status)
        handlers.add(requests.ConsumeDirectly, self._consume)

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
        return await self._member(request).connection.request(request.command(), ANSWER_TIMEOUT_S)

    async def _consume(self, request: requests.ConsumeDirectly, _: Call) -> Command:
        member, log_offset = self._member(request), log_offset_of_id(request.msg_id)
        record = None if log_offset is None else await self._lookup.at_log_offset(log_offset)
        if record is None:
            raise BadRequest(f"no message here has the offset id {quoted(request.msg_id)}")
        request.broker_name = self._config.name
        return await member.connection.request(request.command(bytes(record)), ANSWER_TIMEOUT_S)
