"""Creating, changing and deleting topics and groups."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace
from twisted.internet.defer import Deferred, DeferredLock
from twisted.logger import Logger

from txrocket.broker.clients.session import ClientSession
from txrocket.broker.commits import wait_for
from txrocket.broker.config import MAX_QUEUES
from txrocket.broker.tables.changes import NOTES, Change, TableChanges
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term_log import TermLog
from txrocket.store.batch import RecordBatch
from txrocket.store.writer import Commit
from txrocket.wire.attributes import edited
from txrocket.wire.bodies import GroupConfig, TopicConfig
from txrocket.wire.errors import BadRequest
from txrocket.wire.names import check_group_name, check_retries_fit, check_topic_name

_log = Logger()


class TableAdmin:
    """Each change is made whole or raises with nothing changed, and then waits as a send does.

    It returns a remark for the operator if no slave has confirmed it. `registered` waits until
    the name servers know of the changes so far.
    """

    def __init__(
        self,
        log: TermLog,
        topics: Topics,
        groups: Groups,
        changes: TableChanges,
        registered: Callable[[], Awaitable[object]],
    ) -> None:
        self._log = log
        self._topics = topics
        self._groups = groups
        self._changes = changes
        self._registered = registered
        # So that each change is checked against all before it. It is not taken with `async with`,
        # which would start the next change when the collector closes an abandoned one.
        self._turns = DeferredLock()

    async def update_topic(
        self, session: ClientSession, topic: TopicConfig, attribute_edits: str = ""
    ) -> str | None:
        """The topic keeps the attributes that the edits do not name."""
        return await self.update_topics(session, [(topic, attribute_edits)])

    async def update_topics(
        self, session: ClientSession, changes: Sequence[tuple[TopicConfig, str]]
    ) -> str | None:
        """None is made if any is wrong in itself. A full table or disk can stop them half-way."""
        session.require_admin()
        if not changes:
            raise BadRequest("the list of topics is empty")
        for topic, attribute_edits in changes:
            self._check_changeable(session, topic.topic_name)
            _check_topic(topic)
            edited({}, attribute_edits)
        commits = [await self._in_turn(self._set_topic, *change) for change in changes]
        await self._registered()
        return await wait_for(commits[-1], f"topic {changes[-1][0].topic_name} is set")

    async def _set_topic(self, topic: TopicConfig, attribute_edits: str) -> Commit:
        self._topics.check_room_for(topic.topic_name)
        before = self._topics.by_name.get(topic.topic_name, topic)
        attributes = edited(before.attributes or {}, attribute_edits)
        return await self._make(Change(topic=replace(topic, attributes=attributes or UNSET)))

    async def delete_topic(self, session: ClientSession, name: str) -> str | None:
        self._check_changeable(session, name)
        commit = await self._in_turn(self._delete_topic, name)
        _log.info("Deleted topic {name} for {peer}", name=name, peer=session.channel.peer)
        await self._changes.save_quietly()
        return await wait_for(commit, f"topic {name} is deleted")

    async def _delete_topic(self, name: str) -> Commit:
        with self._topics.hidden(name):  # so that no message of it follows the note
            return await self._make(Change(deleted_topic=name))

    def _check_changeable(self, session: ClientSession, name: str) -> None:
        session.require_admin()
        check_topic_name(name)
        if self._topics.is_system(name):
            raise BadRequest(f"{name} is a system topic, which cannot be changed or deleted")

    async def update_group(
        self, session: ClientSession, group: GroupConfig, fifo: bool | None = None
    ) -> str | None:
        """The group keeps its retry policy if none is given, and its order if `fifo` is None."""
        return await self.update_groups(session, [(group, fifo)])

    async def update_groups(
        self, session: ClientSession, changes: Sequence[tuple[GroupConfig, bool | None]]
    ) -> str | None:
        """As `update_topics`."""
        session.require_admin()
        if not changes:
            raise BadRequest("the list of groups is empty")
        for group, _ in changes:
            check_group_name(group.group_name)
            if group.retry_queue_nums > MAX_QUEUES:
                raise BadRequest(f"retryQueueNums is at most {MAX_QUEUES}")
            if group.retry_queue_nums > 0 and group.group_name not in self._groups.by_name:
                check_retries_fit(group.group_name)
        commits = [await self._in_turn(self._set_group, *change) for change in changes]
        return await wait_for(commits[-1], f"group {changes[-1][0].group_name} is set")

    async def _set_group(self, group: GroupConfig, fifo: bool | None) -> Commit:
        self._groups.check_room_for(group.group_name)
        before = self._groups.by_name.get(group.group_name, group)
        return await self._make(Change(group=group.keeping(before, fifo)))

    async def delete_group(
        self, session: ClientSession, name: str, with_offsets: bool
    ) -> str | None:
        session.require_admin()
        if name not in self._groups.by_name:
            check_group_name(name)
        change = Change(deleted_group=name, with_offsets=with_offsets)
        commit = await self._in_turn(self._make, change)
        await self._changes.save_quietly()
        return await wait_for(commit, "the group is deleted")

    def _in_turn(
        self, make: Callable[..., Coroutine[Any, Any, Commit]], *what: object
    ) -> Deferred[Commit]:
        return self._log.writer.in_time(self._turns.run(make, *what))

    def between_changes(self, step: Callable[[], bool]) -> Deferred[bool]:
        return self._turns.run(step)

    async def _make(self, change: Change) -> Commit:
        note = self._log.note(NOTES, change.encode())
        commit = self._log.writer.append(RecordBatch([note]))
        # Whatever flushDiskType says, or a power cut could keep a file's part and lose the note.
        # An elected master also waits for the commit, so that a deposed one changes nothing.
        await self._log.writer.synced()
        self._changes.apply(note)
        return commit

    async def idle(self) -> None:
        """Return once each change that has its note has been applied."""
        await self._turns.run(lambda: None)


def _check_topic(topic: TopicConfig) -> None:
    counts = topic.read_queue_nums, topic.write_queue_nums
    if min(counts) < 0 or max(counts) > MAX_QUEUES:
        raise BadRequest(f"a topic has at most {MAX_QUEUES} queues on a broker, and at least 0")
    # A value beyond these would keep Apache from reading topics.json, or a route.
    if not (0 <= topic.perm <= 15 and -(2**31) <= topic.topic_sys_flag < 2**31):
        raise BadRequest(f"the perm or the topicSysFlag of topic {topic.topic_name} is too large")
    if topic.topic_filter_type not in ("SINGLE_TAG", "MULTI_TAG"):
        raise BadRequest("topicFilterType is SINGLE_TAG or MULTI_TAG")
