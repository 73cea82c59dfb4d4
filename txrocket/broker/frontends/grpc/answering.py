"""The calls by which a consumer answers for a message: done, later, or never."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from txrocket._errors import Refusal
from txrocket.broker.frontends.grpc import tokens
from txrocket.broker.frontends.grpc.call import OK, Call, group_name, topic_name
from txrocket.broker.frontends.grpc.clients import Clients
from txrocket.broker.frontends.grpc.receiving import checked_invisible_ms
from txrocket.broker.frontends.grpc.statuses import status_of
from txrocket.broker.popping.acks import Acks, Handle
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.errors import StoreUnavailable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest
from txrocket.wire.grpc_codes import Code
from txrocket.wire.grpc_schema import Proto, messages, ms_of

MAX_ACKS_A_CALL: Final = 1024
_GONE: Final = ResponseCode.TOPIC_NOT_EXIST, ResponseCode.MESSAGE_ILLEGAL


class Answering:
    def __init__(self, term: CurrentTerm, clients: Clients) -> None:
        self._term = term
        self._clients = clients

    @property
    def _acks(self) -> Acks:
        return self._term().writes().popping.acks

    async def ack(self, call: Call) -> list[Proto]:
        request, acks, reply = call.request, self._acks, messages.AckMessageResponse()
        if not 0 < (count := len(request.entries)) <= MAX_ACKS_A_CALL:
            raise BadRequest(f"an ack has 1 to {MAX_ACKS_A_CALL} entries, not {count}")
        statuses = []
        for entry in request.entries:
            try:
                with self._using(call, entry.receipt_handle) as handle:
                    await acks.ack(call.session, handle)
                statuses.append(OK)
            except StoreUnavailable:
                raise
            except Refusal as refusal:
                statuses.append(status_of(refusal))
            reply.entries.add(
                message_id=entry.message_id,
                receipt_handle=entry.receipt_handle,
                status=statuses[-1],
            )
        overall, status = statuses[0], reply.status
        if count > 1 and any(each["code"] != overall["code"] for each in statuses):
            overall = {"code": Code.MULTIPLE_RESULTS, "message": "each entry has its own status"}
        status.code, status.message = overall["code"], overall["message"]
        return [reply]

    async def change_invisible_duration(self, call: Call) -> list[Proto]:
        request = call.request
        ms = checked_invisible_ms(ms_of(request.invisible_duration), least_ms=0)
        with self._using(call, request.receipt_handle) as handle:
            stamp = await self._acks.hide_for(call.session, handle, ms, not request.suspend)
        text = tokens.receipt_handle(handle._replace(stamp=stamp))
        return [messages.ChangeInvisibleDurationResponse(status=OK, receipt_handle=text)]

    async def forward_to_dead_letters(self, call: Call) -> list[Proto]:
        with self._using(call, call.request.receipt_handle) as handle:
            await self._acks.give_up(call.session, handle)
        return [messages.ForwardMessageToDeadLetterQueueResponse(status=OK)]

    @contextmanager
    def _using(self, call: Call, text: str) -> Iterator[Handle]:
        request = call.request
        handle = tokens.read_receipt_handle(
            group_name(request.group), topic_name(request.topic), text
        )
        try:
            yield handle
        except Refusal as refusal:
            if refusal.code not in _GONE:
                raise
            # On any other code Java's push consumer would ask again for ever.
            raise Refusal(Code.INVALID_RECEIPT_HANDLE, refusal.remark) from None
        if client := self._clients.find(call):
            client.renewals.discard(handle)
