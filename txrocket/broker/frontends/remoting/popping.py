"""The requests by which consumers pop, and learn what to pop."""

from txrocket._errors import Refusal
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.long_bodies import decode_short
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.popping.pops import Pop, Popped
from txrocket.broker.popping.services import PopServices
from txrocket.broker.registrar import Registrar
from txrocket.broker.term import CurrentTerm
from txrocket.remoting.dispatch import Outcome
from txrocket.wire import fastjson, pop_requests
from txrocket.wire import pop as wire
from txrocket.wire.codes import ALL_QUEUES, PopCode, ResponseCode
from txrocket.wire.frames import Command, response


class PopRequests:
    def __init__(self, term: CurrentTerm, registrar: Registrar) -> None:
        self._term = term
        self._registrar = registrar

    def serve(self, routes: Routes) -> None:
        routes.add(pop_requests.Pop, self._pop)
        routes.add(pop_requests.Peek, self._peek)
        routes.add(pop_requests.Notification, self._notify)
        routes.add(pop_requests.GetPollingInfo, self._count_waiting)
        routes.add(pop_requests.QueryAssignment, self._assign)
        routes.add(pop_requests.SetRequestMode, self._set_mode)
        routes.add(pop_requests.GetFlight, self._flight)

    @property
    def _services(self) -> PopServices:
        return self._term().writes().popping

    def _pop(self, request: pop_requests.Pop, session: ClientSession, _: Command) -> Outcome:
        pop = Pop(
            *_place(request),
            request.max_msg_nums,
            request.invisible_time,
            request.poll_time,
            request.init_mode == 0,
            request.exp_type,
            request.exp,
            request.order,
            request.attempt_id,
            request.max_reconsume_times,
        )
        return self._answer_pop(session, pop)  # so that a waiting one does not keep its frame

    async def _answer_pop(self, session: ClientSession, pop: Pop) -> Command:
        try:
            popped = await self._services.pops.pop(session, pop)
        except Refusal as refusal:
            if refusal.code != PopCode.POLLING_FULL:
                raise
            return Command(refusal.code, _fields(pop, Popped(0)), remark=refusal.remark)
        fields = _fields(pop, popped)
        if not popped.records:
            return Command(PopCode.POLLING_TIMEOUT.value, fields, remark="NO_MESSAGE_IN_QUEUE")
        fields |= wire.offset_fields(pop.topic, popped.offsets)
        if pop.is_orderly and popped.returns:
            fields["orderCountInfo"] = wire.order_counts(pop.topic, popped.returns)
        return Command(ResponseCode.SUCCESS.value, fields, popped.records, "FOUND")

    async def _peek(
        self, request: pop_requests.Peek, session: ClientSession, _: Command
    ) -> Command:
        pop = Pop(*_place(request), request.max_msg_nums, invisible_ms=0)
        seen = await self._services.pops.peek(session, pop)
        if seen.records:
            return Command(ResponseCode.SUCCESS.value, _fields(pop, seen), seen.records, "FOUND")
        code = ResponseCode.PULL_NOT_FOUND.value
        return Command(code, _fields(pop, seen), remark="NO_MESSAGE_IN_QUEUE")

    def _notify(
        self, request: pop_requests.Notification, session: ClientSession, _: Command
    ) -> Outcome:
        pop = Pop(*_place(request), wait_ms=request.poll_time, is_orderly=request.order)
        return self._answer_notification(session, pop)

    async def _answer_notification(self, session: ClientSession, pop: Pop) -> Command:
        try:
            has_messages = await self._services.pops.await_messages(session, pop)
        except Refusal as refusal:
            if refusal.code != PopCode.POLLING_FULL:
                raise
            return response(hasMsg=False, pollingFull=True)
        return response(hasMsg=has_messages, pollingFull=False)

    def _count_waiting(
        self, request: pop_requests.GetPollingInfo, session: ClientSession, _: Command
    ) -> Command:
        return response(
            pollingNum=self._services.pops.count_waiting(session, Pop(*_place(request)))
        )

    async def _assign(self, _: object, session: ClientSession, command: Command) -> Command:
        query = decode_short(command.body, wire.AssignmentQuery)
        share = await self._services.assignments.of_member(session, query, self._registrar.route_of)
        return response(fastjson.encode(wire.AssignmentList(share)))

    async def _set_mode(self, _: object, session: ClientSession, command: Command) -> Command:
        wanted = decode_short(command.body, wire.RequestMode)
        sharing = wanted.pop_share_queue_num if wanted.mode == "POP" else None
        assignments, group = self._services.assignments, wanted.consumer_group
        return response(remark=await assignments.set_mode(session, group, wanted.topic, sharing))

    async def _flight(
        self, request: pop_requests.GetFlight, session: ClientSession, _: Command
    ) -> Command:
        pops, group = self._services.pops, request.consumer_group
        flight = await pops.flight_of(session, group, request.key, request.offset)
        if flight is None:
            raise Refusal(ResponseCode.QUERY_NOT_FOUND, "the group does not pop that queue")
        return response(fastjson.encode(flight))


def _place(request: pop_requests.AboutGroupsQueue) -> tuple[str, str, int]:
    return request.consumer_group, request.topic, max(request.queue_id, ALL_QUEUES)


def _fields(pop: Pop, popped: Popped) -> dict[str, str]:
    return {
        "popTime": str(popped.stamp),
        "invisibleTime": str(pop.invisible_ms),
        "reviveQid": str(wire.ORDERLY_REVIVE_QUEUE) if pop.is_orderly else "0",
        "restNum": str(popped.rest),
        "deadLetters": "true",
    }
