"""A consumer's requests about messages: pulls, offsets and retries."""

from collections.abc import Awaitable
from typing import Final

from txrocket.broker.clients.session import ClientSession
from txrocket.broker.consuming.pulls import TOPIC_IS_NEW, Pull, PullResult
from txrocket.broker.consuming.retries import FailedMessage
from txrocket.broker.core import Core
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.frontends.remoting.sends import own_retry_limit
from txrocket.broker.term import CurrentTerm
from txrocket.remoting.dispatch import Outcome
from txrocket.wire import requests
from txrocket.wire.codes import PullFlag
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import MAX_FRAME_BYTES, Command, response

PULLS: Final = [requests.Pull, requests.LitePull]

_MAX_PULL_BYTES: Final = MAX_FRAME_BYTES // 2
_PROXIED_BROADCAST: Final = 1  # as a pull's requestSource


class ConsumingRequests:
    def __init__(self, core: Core, term: CurrentTerm) -> None:
        self._pulls = core.pulls
        self._offsets = core.group_offsets
        self._lookup = core.store.lookup
        self._term = term

    def serve(self, routes: Routes) -> None:
        for kind in PULLS:
            routes.add(kind, self._pull)
        routes.add(requests.QueryOffset, self._query_offset)
        routes.add(requests.CommitOffset, self._commit_offset)
        routes.add(requests.SendBack, self._send_back)

    def _pull(self, request: requests.Pull, session: ClientSession, _: Command) -> Outcome:
        flags = request.sys_flag
        if flags & PullFlag.CLASS_FILTER:
            raise BadRequest("this broker has no class filters; use tags or SQL92")
        if request.request_source == _PROXIED_BROADCAST:
            raise BadRequest(
                "requestSource asks this broker to keep a broadcast consumer's offsets"
            )
        pull = Pull(
            request.consumer_group,
            request.topic,
            request.queue_id,
            request.queue_offset,
            request.max_msg_nums,
            min(request.max_msg_bytes or _MAX_PULL_BYTES, _MAX_PULL_BYTES),
            request.suspend_timeout_millis if flags & PullFlag.MAY_HOLD else None,
            request.commit_offset if flags & PullFlag.COMMIT_OFFSET else None,
            request.subscription if flags & PullFlag.HAS_SUBSCRIPTION else None,
            request.expression_type,
            request.sub_version,
        )
        if (known_at := request.known_at) is not None:
            pull.known_at = known_at if known_at >= 0 else max(self._lookup.committed_end - 1, 0)
        result = self._pulls.pull(session, pull)
        if isinstance(result, PullResult):
            return self._answer(pull, result)
        return self._answer_later(pull, result)  # so that a held one does not keep its frame

    async def _answer_later(self, pull: Pull, result: Awaitable[PullResult]) -> Command:
        return self._answer(pull, await result)

    def _answer(self, pull: Pull, result: PullResult) -> Command:
        offsets = self._lookup.offsets(pull.topic, pull.queue_id)
        fields = {
            "nextBeginOffset": str(result.next_offset),
            "minOffset": str(offsets.start),
            "maxOffset": str(offsets.stop),
            "suggestWhichBrokerId": str(result.suggested_broker_id),
        }
        if result.status == TOPIC_IS_NEW:
            fields["topicIsNew"] = "true"
        elif pull.known_at is not None:
            fields["knownAt"] = str(pull.known_at)
        return Command(result.code, fields, result.records, result.status)

    async def _query_offset(
        self, request: requests.QueryOffset, session: ClientSession, _: Command
    ) -> Command:
        group, stored_only = request.consumer_group, request.set_zero_if_not_found is False
        offset = await self._offsets.start_offset(session, group, request.key, stored_only)
        return response(offset=offset)

    def _commit_offset(
        self, request: requests.CommitOffset, session: ClientSession, _: Command
    ) -> Command:
        group, offset = request.consumer_group, request.commit_offset
        self._offsets.commit(session, group, request.key, offset, request.known_at)
        return response()

    async def _send_back(
        self, request: requests.SendBack, session: ClientSession, command: Command
    ) -> Command:
        failure = FailedMessage(
            request.group,
            request.offset,
            request.origin_msg_id,
            request.delay_level,
            own_retry_limit(request.max_reconsume_times, command),
            request.unit_mode,
            request.delay_ms,
            request.failure,
        )
        return response(remark=await self._term().writes().retries.send_back(session, failure))
