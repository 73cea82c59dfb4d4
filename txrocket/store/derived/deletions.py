"""Saves the list of deleted topics, which is all that a deletion has to wait for."""

from functools import partial

from twisted.internet.defer import Deferred, succeed
from twisted.logger import Logger

from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import IWorker
from txrocket.store.derived.contents import Contents
from txrocket.store.log.flush import Flusher

_log = Logger()


class DeletionSaver:
    """A listed topic's files are removed by the next checkpoint, or else by recovery."""

    def __init__(self, worker: IWorker, contents: Contents, flusher: Flusher) -> None:
        self._worker = worker
        self._contents = contents
        self._flusher = flusher
        self._saves = Coalesced(lambda: Deferred.fromCoroutine(self._save()))
        self._is_failing = False

    def save(self) -> Deferred[None]:
        """Fire when no crash undoes the deletions so far, or fail with StoreUnavailable."""
        return self._saves.run() if self._contents.unsaved_deletions else succeed(None)

    async def _save(self) -> None:
        contents = self._contents
        if not (count := len(contents.unsaved_deletions)):
            return
        write = partial(contents.folder.write_deletions, dict(contents.deletions))
        await self._flusher.synced()  # the list must not point beyond what a power cut leaves
        try:
            await self._worker.run(write)
        except OSError as error:
            if not self._is_failing:
                _log.error("Cannot save the deleted topics, and will retry: {e}", e=error)
            self._is_failing = True
            raise StoreUnavailable(f"the deleted topics cannot be saved ({error})") from None
        self._is_failing = False
        contents.note_deletions_saved(count)
