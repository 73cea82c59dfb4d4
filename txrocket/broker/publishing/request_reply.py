"""Request and reply: a reply is pushed straight to the producer that waits for it."""

from txrocket._values import SendStatus
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.publishing.admission import Admission, SendOptions
from txrocket.broker.term_log import TermLog
from txrocket.runtime.timing import now_ms
from txrocket.store.batch import RecordBatch
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.properties import PUSH_REPLY_TIME, REPLY_TO_CLIENT
from txrocket.wire.records import Record


class RequestReply:
    def __init__(
        self, config: BrokerConfig, log: TermLog, members: Members, admission: Admission
    ) -> None:
        self._config = config
        self._log = log
        self._members = members
        self._admission = admission

    async def reply(
        self, session: ClientSession, record: Record, options: SendOptions
    ) -> SendStatus | None:
        """Return once the requester has it: with its status, or None if replies are not stored."""
        self._admission.reply(session, record, options)
        record.properties[PUSH_REPLY_TIME] = str(now_ms(self._log.clock))
        commit = None
        if self._config.store_replies:  # even if nobody takes it, so that it can be looked up
            commit = self._log.writer.append(RecordBatch([record], is_new=True))
        client_id = record.properties.get(REPLY_TO_CLIENT, "")
        requester = self._members.clients.get(client_id)
        if requester is None:
            raise BadRequest(f"the requester {quoted(client_id)} is not connected to this broker")
        if not await requester.channel.push_reply(record, options):
            raise BadRequest(f"the requester {quoted(client_id)} refused the reply")
        return await commit if commit else None
