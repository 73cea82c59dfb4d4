"""Messages that a consumer could not handle: tried again later, and in the end set aside."""

from typing import Final

from msgspec.structs import replace

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.broker.metrics.rates import Rates, Tally
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.store.store import Store
from txrocket.wire import properties as p
from txrocket.wire import requests
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import Perm, ResponseCode, TopicFlag
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command, response
from txrocket.wire.names import DEAD_LETTER_PREFIX, INTERNAL_TOPICS, RETRY_PREFIX
from txrocket.wire.records import Record, decode_record

FIRST_RETRY_LEVEL: Final = 3
_OWN_LIMIT_SINCE: Final = 121  # 3.4.9; older clients send a value that they do not mean
_MAX_COUNT: Final = 2**31 - 1


class Retries:
    def __init__(
        self,
        config: BrokerConfig,
        store: Store,
        topics: Topics,
        groups: Groups,
        parking: Parking,
        sent_back: Rates,
    ) -> None:
        self._config = config
        self._store = store
        self._topics = topics
        self._groups = groups
        self._parking = parking
        self._sent_back = sent_back

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.SendBack, self._send_back)

    async def _send_back(self, request: requests.SendBack, call: Call) -> Command:
        group = self._groups.require(request.group)
        if not self._config.permission & Perm.WRITE:
            raise _forbidden(f"{self._config.name} may not be written to (brokerPermission)")
        if group.retry_queue_nums <= 0:
            return response(remark="the group's retryQueueNums is 0, so the message is dropped")
        data = await self._store.lookup.at_log_offset(request.offset)
        failed = decode_record(data) if data else None
        if failed is None or failed.topic in INTERNAL_TOPICS:
            raise BadRequest(f"no message to retry begins at offset {request.offset} of the log")

        retry = replace(failed, reconsume_times=min(failed.reconsume_times + 1, _MAX_COUNT))
        retry.prepared_log_offset = 0
        retry.properties.setdefault(p.RETRY_TOPIC, failed.topic)
        first_id = offset_message_id(failed.store_host, failed.log_offset)
        retry.properties.setdefault(p.ORIGIN_MESSAGE_ID, first_id)
        limit = _limit(group, request.max_reconsume_times, call.command.version)
        if request.delay_level < 0 or failed.reconsume_times >= limit:
            self._set_aside(retry, group)
        else:
            sys_flag = TopicFlag.UNIT_SUB if request.unit_mode else 0
            topic = self._topics.ensure(
                RETRY_PREFIX + request.group, group.retry_queue_nums, sys_flag
            )
            if not topic.perm & Perm.WRITE:
                raise _forbidden(f"topic {topic.topic_name} may not be written to")
            retry.topic = topic.topic_name
            retry.queue_id = failed.queue_offset % max(topic.write_queue_nums, 1)
            level = request.delay_level or FIRST_RETRY_LEVEL + max(failed.reconsume_times, 0)
            self._parking.delay(retry, level)
        self._store.stage([retry])
        self._store.write()
        self._sent_back.current[retry.properties[p.RETRY_TOPIC], request.group].add(
            Tally(1, len(failed.body), 1)
        )
        await self._store.safe()
        return response()

    def divert_if_spent(self, record: Record, own_limit: int | None, version: int) -> bool:
        """The other way to retry is a plain send to the retry topic. True if that was the last."""
        group = self._groups.require(record.topic.removeprefix(RETRY_PREFIX))
        is_spent = record.reconsume_times >= _limit(group, own_limit, version)
        if is_spent:
            self._set_aside(record, group)
        return is_spent

    def _set_aside(self, record: Record, group: GroupConfig) -> None:
        record.topic = self._topics.ensure(DEAD_LETTER_PREFIX + group.group_name, 1).topic_name
        record.queue_id = 0
        record.properties[p.DELAY] = "0"


def _limit(group: GroupConfig, own_limit: int | None, version: int) -> int:
    return group.retry_max_times if own_limit is None or version < _OWN_LIMIT_SINCE else own_limit


def _forbidden(remark: str) -> Refusal:
    return Refusal(ResponseCode.NO_PERMISSION, remark)
