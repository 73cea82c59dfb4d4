"""Stores the messages that `Admission` has let in, and says when they may be acknowledged."""

from collections.abc import Callable
from functools import partial

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._values import SendStatus
from txrocket.runtime.state_file import StateFile
from txrocket.store.batch import RecordBatch
from txrocket.store.writer import Commit, Writer

Answer = Callable[[SendStatus | Failure], object]


class Publisher:
    def __init__(self, writer: Writer, topics_file: StateFile) -> None:
        self._writer = writer
        self._topics_file = topics_file

    def publish(self, batch: RecordBatch, answer: Answer) -> Deferred[None] | None:
        """Store all of `batch` with one write, or raise as `Writer.append` does.

        `answer` gets its status or a failure, perhaps before this returns, and must not write. If
        the disk has fallen behind, this returns what the producer should wait for to send more.
        """
        writer = self._writer
        writer.append(batch, partial(self._written, answer))
        return writer.room() if writer.is_congested else None

    def _written(self, answer: Answer, commit: Commit) -> None:
        if self._topics_file.is_saved and commit.is_done:
            answer(SendStatus.OK)
            return
        status = commit.wait()
        if not self._topics_file.is_saved:
            # A send may have created its topic. Should saving that fail, recovery restores it.
            status.addCallback(_after, self._topics_file.save_quietly())
        status.addBoth(answer)


def _after(status: SendStatus, saved: Deferred[None]) -> SendStatus | Deferred[SendStatus]:
    return (
        status if status is SendStatus.FLUSH_DISK_TIMEOUT else saved.addCallback(lambda _: status)
    )
