"""The requests that answer for popped messages."""

from contextlib import suppress

from txrocket._errors import RocketError
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.long_bodies import decode_short
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.popping.acks import Acks, Handle
from txrocket.broker.term import CurrentTerm
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call, answer, serve
from txrocket.wire import fastjson, pop_requests
from txrocket.wire import pop as wire
from txrocket.wire.codes import PopCode
from txrocket.wire.frames import Command, response
from txrocket.wire.requests import read_requests


class AckRequests:
    """Java sends an ack for each message, so those of one read are taken together, pop by pop."""

    def __init__(self, term: CurrentTerm) -> None:
        self._term = term

    def serve(self, routes: Routes) -> None:
        self._sessions = routes.sessions
        routes.handlers.add_run([pop_requests.Ack], self._ack_run)
        routes.add(pop_requests.BatchAck, self._ack_batch)
        routes.add(pop_requests.ChangeInvisibleTime, self._change)

    @property
    def _acks(self) -> Acks:
        return self._term().writes().popping.acks

    def _ack_run(self, connection: Connection, commands: list[Command]) -> None:
        """Any that cannot be taken at once is served alone, and so learns why."""
        requests = read_requests(commands, pop_requests.Ack) or []
        by_pop: dict[tuple[object, ...], dict[int, int]] = {}  # their numbers, by offset
        for at, ack in enumerate(requests):
            pop = ack.consumer_group, ack.topic, ack.queue_id, ack.extra_info.rpartition(" ")[0]
            by_pop.setdefault(pop, {}).setdefault(ack.offset, at)
        session, taken = self._sessions[connection], list[int]()
        for numbers in by_pop.values():
            offsets = sorted(numbers)
            with suppress(RocketError):
                group, key, _, stamp = _handle(requests[numbers[offsets[0]]])[0]
                for left in self._acks.ack_at_once(session, group, key, stamp, offsets):
                    del numbers[left]
                taken += numbers.values()
        success = response()
        connection.write(b"".join([answer(commands[at], success) for at in taken]))
        if len(taken) < len(commands):
            for at in sorted(set(range(len(commands))).difference(taken)):
                serve(connection, commands[at], pop_requests.Ack, self._ack)

    async def _ack(self, request: pop_requests.Ack, call: Call) -> Command:
        await self._acks.ack(self._sessions[call.connection], _handle(request)[0])
        return response()

    async def _ack_batch(self, _: object, session: ClientSession, command: Command) -> Command:
        runs = decode_short(command.body, wire.BatchAckBody).acks
        refused = await self._acks.ack_runs(session, runs)
        if not any(refused):
            return response()
        remark = (
            f"{sum(map(len, refused))} of the handles are void, as they have expired, been "
            "replaced or been used; the others are taken"
        )
        body = fastjson.encode(wire.RefusedAcks(refused))
        return Command(PopCode.NO_MESSAGE.value, {}, body, remark)

    async def _change(
        self, request: pop_requests.ChangeInvisibleTime, session: ClientSession, _: Command
    ) -> Command:
        (handle, info), ms = _handle(request), request.invisible_time
        if request.failure is not None:
            await self._acks.give_up(session, handle, request.failure)
            return response()
        stamp = await self._acks.hide_for(
            session, handle, ms, not (request.untried or request.suspend)
        )
        return response(popTime=stamp, invisibleTime=ms, reviveQid=info.revive_queue)


def _handle(request: pop_requests.Ack) -> tuple[Handle, wire.ExtraInfo]:
    info = wire.ExtraInfo.decode(request.extra_info)
    return Handle(request.consumer_group, request.key, request.offset, info.pop_time), info
