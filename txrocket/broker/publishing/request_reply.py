"""Request and reply: a reply is pushed straight to the producer that waits for it."""

from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.members import Members
from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.receipts import ReceiptEncoder
from txrocket.broker.publishing.admission import Admission, StoreHost
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.timing import now_ms
from txrocket.store.store import Store
from txrocket.wire import requests
from txrocket.wire.addresses import unpack_host
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, IllegalMessage, quoted
from txrocket.wire.frames import Command, response
from txrocket.wire.properties import PUSH_REPLY_TIME, REPLY_TO_CLIENT, format_properties
from txrocket.wire.records import Record

PUSH_TIMEOUT_S: Final = 10


class Replies:
    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        store: Store,
        members: Members,
        admission: Admission,
        store_host: StoreHost,
    ) -> None:
        self._clock = clock
        self._config = config
        self._store = store
        self._members = members
        self._admission = admission
        self._store_host = store_host
        self._receipts = ReceiptEncoder(config.name, config.region, config.trace_on)

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.SendReply, self._reply)
        handlers.add(requests.SendReplyV2, self._reply)

    async def _reply(self, send: requests.Send, call: Call) -> Command:
        connection, command = call
        if send.batch:
            raise IllegalMessage("a reply is one message, not a batch")
        record = self._admission.record(
            send, command.body, connection.peer_host, self._store_host(connection)
        )
        record.properties[PUSH_REPLY_TIME] = str(now_ms(self._clock))
        if not self._config.store_replies:
            await self._push(send, record)
            return response(msgId="0", queueId=record.queue_id, queueOffset=0)
        # Stored even if nobody takes it, so that a missed reply can be looked up.
        self._store.stage([record])
        self._store.write()
        await self._push(send, record)
        await self._store.safe()
        return Command(ResponseCode.SUCCESS, self._receipts.fields([record], record.queue_id))

    async def _push(self, send: requests.Send, record: Record) -> None:
        client_id = record.properties.get(REPLY_TO_CLIENT, "")
        requester = self._members.clients.get(client_id)
        if requester is None:
            raise BadRequest(f"the requester {quoted(client_id)} is not connected to this broker")
        push = requests.PushReply(
            send.producer_group,
            record.topic,
            record.queue_id,
            send.default_topic,
            send.default_topic_queue_nums,
            record.sys_flag,
            record.born_timestamp_ms,
            record.flag,
            format_properties(record.properties),
            record.reconsume_times,
            born_host="{}:{}".format(*unpack_host(record.born_host)),
            store_host="{}:{}".format(*unpack_host(record.store_host)),
            store_timestamp=now_ms(self._clock),
        )
        taken = await requester.connection.request(push.command(record.body), PUSH_TIMEOUT_S)
        if taken.code != ResponseCode.SUCCESS:
            raise BadRequest(f"the requester {quoted(client_id)} refused the reply")
