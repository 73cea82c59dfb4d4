"""Stores the messages that `Admission` has let in, and says when they may be acknowledged."""

from collections.abc import Callable, Sequence
from functools import partial

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._values import SendStatus
from txrocket.broker.tables.changes import NOTES, Change, TableChanges
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term_log import TermLog
from txrocket.store.batch import RecordBatch
from txrocket.store.writer import Commit
from txrocket.wire.bodies import TopicConfig

Answer = Callable[[SendStatus | Failure], object]


class Publisher:
    """A topic that a send has created goes into the log as a note, ahead of its first message."""

    def __init__(self, log: TermLog, topics: Topics, changes: TableChanges) -> None:
        self._log = log
        self._writer = log.writer
        self._topics = topics
        self._changes = changes

    def publish(self, batch: RecordBatch, answer: Answer) -> Deferred[None] | None:
        """Store all of `batch` with one write, or raise as `Writer.append` does.

        `answer` gets its status or a failure, perhaps before this returns, and must not write. If
        the disk has fallen behind, this returns what the producer should wait for to send more.
        """
        writer = self._writer
        if (new_topics := self._topics.unrecorded()) and batch.runs:
            self._publish_with_notes(new_topics, batch, answer)
        else:
            writer.append(batch, partial(_written, answer))
        return writer.room() if writer.is_congested else None

    def _publish_with_notes(
        self, topics: Sequence[TopicConfig], batch: RecordBatch, answer: Answer
    ) -> None:
        notes = [self._log.note(NOTES, Change(first_used_topic=each).encode()) for each in topics]
        whole = RecordBatch(notes, is_new=batch.is_new)
        for records in batch.runs:
            whole.add(records)
        commit = self._writer.append(whole, lambda _: self._changes.count(notes))
        self._topics.mark_recorded(topics)
        # Whatever flushDiskType says, an acknowledged topic outlives a power cut.
        commit.wait(for_sync=True).addBoth(answer)


def _written(answer: Answer, commit: Commit) -> None:
    if commit.is_done:
        answer(SendStatus.OK)
    else:
        commit.wait().addBoth(answer)
