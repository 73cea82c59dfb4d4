"""The right that each request to a broker needs."""

from typing import TYPE_CHECKING, Any

from txrocket.access.accounts import PUB, SUB, AccessDenied, Account
from txrocket.access.guard import Checks, admin, any_account
from txrocket.broker.clients.members import read_heartbeat
from txrocket.broker.config import BrokerConfig
from txrocket.remoting.connection import Connection
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, names, requests
from txrocket.wire.bodies import QueuesToLock
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command
from txrocket.wire.properties import REAL_TOPIC
from txrocket.wire.records import decode_record

if TYPE_CHECKING:
    from txrocket.access.files import AclFiles


class Rights:
    def __init__(self, config: BrokerConfig, lookup: Lookup, files: "AclFiles") -> None:
        self._lookup = lookup
        self._files = files
        self._open_topics = {names.TRACE_TOPIC, config.trace_topic}
        self._reply_topic = f"{config.cluster}_REPLY_TOPIC"
        r = requests
        self.checks: Checks = {
            **dict.fromkeys((r.Send, r.SendV2, r.SendBatch), self._send),
            **dict.fromkeys((r.SendReply, r.SendReplyV2), self._reply),
            **dict.fromkeys((r.RecallMessage, r.CancelTimer), _publish),
            **dict.fromkeys((r.Pull, r.LitePull, r.QueryOffset, r.CommitOffset), _consume),
            **dict.fromkeys((r.QueryByKey, r.ListTimers), _read),
            **dict.fromkeys((r.GetMinOffset, r.GetMaxOffset, r.SearchOffset), _look),
            **dict.fromkeys((r.GetEarliestTime, r.GetTopicStats, r.ListReaders), _look),
            **dict.fromkeys((r.ListMembers, r.GetConnections, r.GetProgress), _of_group),
            r.ReportStatus: _of_group,
            **dict.fromkeys((r.LockQueues, r.UnlockQueues), _lock),
            r.Heartbeat: _join,
            **dict.fromkeys((r.ResetOffsets, r.GetTimeSpans, r.GetMemberOffsets), _reset),
            r.ViewMessage: self._view,
            r.SendBack: self._send_back,
            r.EndTransaction: self._end_transaction,
            # A client can take only its own connection out of a group.
            **dict.fromkeys((r.UnregisterClient, r.CheckSubscription), any_account),
            r.ListSystemTopics: any_account,
            **dict.fromkeys((r.UpdateTopic, r.DeleteTopic, r.GetAllTopics), admin),
            **dict.fromkeys((r.UpdateGroup, r.DeleteGroup, r.GetAllGroups), admin),
            **dict.fromkeys((r.GetAllOffsets, r.GetDelayOffsets, r.GetBrokerConfig), admin),
            **dict.fromkeys((r.ResumeCheck, r.ConsumeDirectly), admin),
            **dict.fromkeys((r.UpdateAccount, r.DeleteAccount, r.UpdateTrustedAddresses), admin),
            **dict.fromkeys((r.GetAclVersion, r.GetAcl, r.UpdateBrokerConfig), admin),
            **dict.fromkeys((r.GetBrokerStatus, r.GetStatistic, r.GetAllProgress), admin),
            **dict.fromkeys((r.GetCorrections, r.CloneOffsets, r.GetQueueEntries), admin),
            **dict.fromkeys((r.GetProducers, r.GetAllProducers, r.DeleteExpiredLog), admin),
            **dict.fromkeys((r.CleanExpiredQueues, r.CleanUnusedTopics), admin),
            **dict.fromkeys((r.GetSummary, r.ListTransactions), admin),
        }

    def may_send_to(self, connection: Connection, topic: str) -> bool:
        """For check-backs, which carry the message to whoever has joined its producer group."""
        rules = self._files.rules
        if connection.peer_ip in rules.trusted_addresses:
            return True
        account = rules.accounts.get(connection.access_key)
        if account is None or connection.peer_ip in account.trusted_addresses:
            return account is not None
        try:
            account.require_topic(topic, PUB)
        except AccessDenied:
            return False
        return True

    def _send(self, account: Account, request: requests.Send, _: Command) -> None:
        if request.topic not in self._open_topics:
            account.require_topic(request.topic, PUB)

    def _reply(self, account: Account, request: requests.Send, _: Command) -> None:
        if request.topic != self._reply_topic:
            account.require_topic(request.topic, PUB)

    async def _require_message(self, account: Account, log_offset: int, right: int) -> None:
        data = await self._lookup.at_log_offset(log_offset)
        if data is None:
            raise BadRequest(f"no message begins at offset {log_offset} of the commit log")
        record = decode_record(data)
        is_waiting = record.topic in names.INTERNAL_TOPICS and REAL_TOPIC in record.properties
        account.require_topic(record.properties[REAL_TOPIC] if is_waiting else record.topic, right)

    async def _view(self, account: Account, request: requests.ViewMessage, _: Command) -> None:
        if request.as_stored:
            account.require_admin()
        else:
            await self._require_message(account, request.offset, SUB)

    async def _send_back(self, account: Account, request: requests.SendBack, _: Command) -> None:
        account.require_group(request.group)
        await self._require_message(account, request.offset, SUB)

    async def _end_transaction(
        self, account: Account, request: requests.EndTransaction, _: Command
    ) -> None:
        await self._require_message(account, request.commit_log_offset, PUB)


def _publish(account: Account, request: Any, _: Command) -> None:
    account.require_topic(request.topic, PUB)


def _read(account: Account, request: Any, _: Command) -> None:
    if request.topic is None:
        account.require_admin()
    else:
        account.require_topic(request.topic, SUB)


def _look(account: Account, request: Any, _: Command) -> None:
    account.require_topic(request.topic, PUB | SUB)


def _of_group(account: Account, request: Any, _: Command) -> None:
    account.require_group(request.consumer_group)


def _consume(account: Account, request: Any, _: Command) -> None:
    account.require_group(request.consumer_group)
    account.require_topic(request.topic, SUB)


def _reset(account: Account, request: Any, _: Command) -> None:
    account.require_group(request.group)
    account.require_topic(request.topic, SUB)


def _lock(account: Account, _: requests.Request, command: Command) -> None:
    wanted = fastjson.decode(command.body, QueuesToLock)
    account.require_group(wanted.consumer_group)
    for queue in wanted.mq_set:
        account.require_topic(queue.topic, SUB)


def _join(account: Account, _: requests.Heartbeat, command: Command) -> None:
    for consumer in read_heartbeat(command).consumer_data_set or ():
        account.require_group(consumer.group_name)
        for subscription in consumer.subscription_data_set or ():
            account.require_topic(subscription.topic, SUB)
