"""Messages that a consumer could not handle: tried again later, and in the end set aside."""

from typing import Final, NamedTuple

from msgspec.structs import replace

from txrocket.access.accounts import SUB
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.commits import wait_for
from txrocket.broker.config import BrokerConfig
from txrocket.broker.consuming.read_checks import forbidden
from txrocket.broker.metrics.rates import Rates, Tally
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term_log import TermLog
from txrocket.store.batch import RecordBatch
from txrocket.store.writer import Commit
from txrocket.wire import properties as p
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import Perm, TopicFlag
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.failures import note_failure
from txrocket.wire.names import DEAD_LETTER_PREFIX, INTERNAL_TOPICS, RETRY_PREFIX, check_retries_fit
from txrocket.wire.records import Record, encode_properties, goes_by

FIRST_RETRY_LEVEL: Final = 3
_MAX_COUNT: Final = 2**31 - 1


class FailedMessage(NamedTuple):
    group: str
    log_offset: int
    message_id: str | None = None
    delay_level: int = 0  # 0 leaves it to the count of retries, and below 0 there is none
    max_retries: int | None = None  # if not the group's
    unit_mode: bool = False
    delay_ms: int | None = None  # in place of the level
    reason: str | None = None  # for its dead letter


class Retries:
    def __init__(
        self,
        config: BrokerConfig,
        log: TermLog,
        topics: Topics,
        groups: Groups,
        parking: Parking,
        sent_back: Rates,
    ) -> None:
        self._config = config
        self._log = log
        self._topics = topics
        self._groups = groups
        self._parking = parking
        self._sent_back = sent_back

    async def send_back(self, session: ClientSession, failure: FailedMessage) -> str | None:
        """Store it again, for a retry or as a dead letter. Returns a remark, if there is one."""
        session.require_group(failure.group)
        group = self._group(failure.group)
        if not self._config.permission & Perm.WRITE:
            raise forbidden(f"{self._config.name} may not be written to (brokerPermission)")
        if group.retry_queue_nums <= 0:
            return "the group's retryQueueNums is 0, so the message is dropped"
        async with session.channel.allowance.reading(
            await self._log.lookup.size_at(failure.log_offset)
        ):
            commit = self._store_again(await self._find(session, failure), failure, group)
        return await wait_for(commit, "the retry is stored")

    def _store_again(self, failed: Record, failure: FailedMessage, group: GroupConfig) -> Commit:
        retry = _copy_of(failed, failures=1)
        if failure.delay_level < 0 or failed.reconsume_times >= _limit(group, failure.max_retries):
            self._set_aside(retry, group)
            note_failure(retry.properties, failure.reason)
        else:
            check_retries_fit(failure.group)
            sys_flag = TopicFlag.UNIT_SUB if failure.unit_mode else 0
            topic = self._topics.ensure(
                RETRY_PREFIX + failure.group, group.retry_queue_nums, sys_flag
            )
            if not topic.perm & Perm.WRITE:
                raise forbidden(f"topic {topic.topic_name} may not be written to")
            retry.topic = topic.topic_name
            retry.queue_id = failed.queue_offset % max(topic.write_queue_nums, 1)
            level = failure.delay_level or FIRST_RETRY_LEVEL + max(failed.reconsume_times, 0)
            if failure.delay_ms is None:
                self._parking.delay(retry, level)
            else:
                self._parking.delay_for(retry, failure.delay_ms)
        commit = self._log.writer.append(RecordBatch([retry], is_new=True))
        self._sent_back.current[retry.properties[p.RETRY_TOPIC], failure.group].add(
            Tally(1, len(failed.body), 1)
        )
        return commit

    async def _find(self, session: ClientSession, failure: FailedMessage) -> Record:
        failed = await self._log.lookup.message_at(failure.log_offset)
        self._log.writer.check_open()  # before a topic is created for it
        if failed is None or failed.topic in INTERNAL_TOPICS:
            raise BadRequest(
                f"no message to retry begins at offset {failure.log_offset} of the log"
            )
        session.require_message(failed, SUB)
        if failure.message_id and not goes_by(failed, failure.message_id):
            raise BadRequest(
                f"the message at offset {failure.log_offset} of the log is not "
                f"{quoted(failure.message_id)}, which this broker does not have"
            )
        return failed

    def divert_if_spent(self, record: Record, max_retries: int | None) -> bool:
        """The other way to retry is a plain send to the retry topic. True if that was the last."""
        group = self._group(record.topic.removeprefix(RETRY_PREFIX))
        is_spent = record.reconsume_times >= _limit(group, max_retries)
        if is_spent:
            self._set_aside(record, group)
        return is_spent

    def dead_letter(
        self, record: Record, group: GroupConfig, failures: int, reason: str | None = None
    ) -> Record:
        """For the caller to store. Raises a `Refusal` if there can be none."""
        letter = _copy_of(record, failures)
        self._set_aside(letter, group)
        note_failure(letter.properties, reason)
        encode_properties(letter.properties)
        return letter

    def _group(self, name: str) -> GroupConfig:
        self._groups.provide(name)
        return self._groups.require(name)

    def _set_aside(self, record: Record, group: GroupConfig) -> None:
        record.topic = self._topics.ensure(DEAD_LETTER_PREFIX + group.group_name, 1).topic_name
        record.queue_id = 0
        record.properties[p.DELAY] = "0"


def _copy_of(failed: Record, failures: int) -> Record:
    copy = replace(failed, reconsume_times=min(failed.reconsume_times + failures, _MAX_COUNT))
    copy.prepared_log_offset = 0
    copy.properties.setdefault(p.RETRY_TOPIC, failed.topic)
    first_id = offset_message_id(failed.store_host, failed.log_offset)
    copy.properties.setdefault(p.ORIGIN_MESSAGE_ID, first_id)
    return copy


def _limit(group: GroupConfig, max_retries: int | None) -> int:
    return group.retry_max_times if max_retries is None else max_retries
