"""How one member asks another on a client's behalf, with no more rights than the client has."""

from typing import Final

from txrocket.access.accounts import PUB, SUB, AccessDenied, Account
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.core import Core
from txrocket.broker.frontends.remoting.forwarding.kinds import FORWARDED, REPLIES
from txrocket.broker.frontends.remoting.long_bodies import decode_in_slices, decode_short
from txrocket.broker.frontends.remoting.sessions import ForwardedSession
from txrocket.broker.publishing.admission import reply_topics, trace_topics
from txrocket.wire import pop_requests, requests
from txrocket.wire.bodies import QueuesToLock
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.forwarding import CLIENT_ACCOUNT, CLIENT_HOST, IS_UNLIMITED
from txrocket.wire.frames import Command
from txrocket.wire.pop import BatchAckBody
from txrocket.wire.requests import read_request
from txrocket.wire.signing import sign

_MARKS: Final = CLIENT_HOST, CLIENT_ACCOUNT, IS_UNLIMITED
_NOT_PASSED_ON: Final = {*_MARKS, "AccessKey", "SecurityToken", "Signature"}
_UNLIMITED: Final = Account("a forwarded client").unlimited()
_PACKED_HOST_BYTES: Final = (8, 20)


def marks_of(command: Command) -> list[str | None]:
    return [command.fields.get(name) for name in _MARKS]


class Proxy:
    """The first member checks what a request itself names. A send-back or a transaction's end
    names a record that only the master is sure to show, so the master checks the account as well.
    """

    def __init__(self, core: Core) -> None:
        self._clock = core.machine.clock
        self._config = core.config
        self._access = core.access

    async def check_rights(self, session: ClientSession, command: Command) -> None:
        request = read_request(command, FORWARDED[command.code])
        if isinstance(request, requests.Send):
            open_topics = reply_topics if command.code in REPLIES else trace_topics
            if request.topic not in open_topics(self._config):
                session.require_topic(request.topic, PUB)
        elif isinstance(request, requests.CancelTimer | requests.RecallMessage):
            session.require_topic(request.topic, PUB)
        elif isinstance(request, requests.SendBack):
            session.require_group(request.group)
        elif isinstance(request, requests.QueryOffset | pop_requests.Ack):
            session.require_group(request.consumer_group)
            session.require_topic(request.topic, SUB)
        elif isinstance(request, pop_requests.BatchAck):
            for run in decode_short(command.body, BatchAckBody).acks:
                session.require_group(run.group)
                session.require_topic(run.topic, SUB)
        elif isinstance(request, requests.LockQueues | requests.UnlockQueues):
            wanted = await decode_in_slices(self._clock, command.body, QueuesToLock)
            session.require_group(wanted.consumer_group)
            for topic in {queue.topic for queue in wanted.mq_set}:
                session.require_topic(topic, SUB)

    def copy_for_master(self, session: ClientSession, host: bytes, command: Command) -> Command:
        """It is never one-way, as only an answer tells when the next may go to another member."""
        fields = {name: text for name, text in command.fields.items() if name not in _NOT_PASSED_ON}
        fields[CLIENT_HOST] = host.hex()
        if (account := session.account) and account == account.unlimited():
            fields[IS_UNLIMITED] = "true"
        elif account:
            fields[CLIENT_ACCOUNT] = account.key
        copy = Command(
            command.code, fields, command.body, version=command.version, language=command.language
        )
        return sign(copy, self._access.own_credentials())

    def client_behind(self, member: ClientSession, command: Command) -> ForwardedSession:
        member.require_admin()
        try:
            host = bytes.fromhex(command.fields[CLIENT_HOST])
        except ValueError:
            host = b""
        if len(host) not in _PACKED_HOST_BYTES:
            raise BadRequest(f"{CLIENT_HOST} is not a packed address")
        return ForwardedSession(member.channel, self._account_behind(command), host)

    def _account_behind(self, command: Command) -> Account | None:
        if (files := self._access.enforced) is None:
            return None
        if IS_UNLIMITED in command.fields:
            return _UNLIMITED
        if (key := command.fields.get(CLIENT_ACCOUNT)) is None:
            raise AccessDenied("the master has access control, and the member asked has none")
        if (account := files.rules.accounts.get(key)) is None:
            raise AccessDenied(f"the master's ACL files lack the account {quoted(key)}")
        return account
