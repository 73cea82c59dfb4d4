"""Where a consumer is in each queue: kept by the brokers for a group, or by a broadcast reader."""

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Literal

from txrocket._errors import InvalidArgument, Refusal, RocketError
from txrocket._values import Queue
from txrocket.client._deferreds import all_of, log
from txrocket.client._following import following
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.timing import epoch_ms
from txrocket.wire import fastjson, requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.names import RETRY_PREFIX

Place = Literal["first", "last"] | datetime


def checked_place(place: Place) -> Place:
    if place not in ("first", "last") and not isinstance(place, datetime):
        raise InvalidArgument(
            f'{place!r} is no place in a queue; use "first", "last" or a datetime'
        )
    return place


async def offset_at(session: Session, routes: Routes, queue: Queue, place: Place) -> int:
    topic = session.on_wire(queue.topic)
    request: requests.Request
    if isinstance(place, datetime):
        request = requests.SearchOffset(topic, queue.id, epoch_ms(place))
    else:
        request = (requests.GetMinOffset if place == "first" else requests.GetMaxOffset)(
            topic, queue.id
        )
    reply = await following(
        routes, queue.broker, lambda: session.call(routes.replica(queue.broker), request)
    )
    return int(reply.fields["offset"])


class GroupPositions:
    def __init__(self, session: Session, routes: Routes, group: str, start_from: Place) -> None:
        self._session = session
        self._routes = routes
        self._group = session.on_wire(group)
        self._start_from = checked_place(start_from)
        self._queues_at_start: set[Queue] = set()
        self._starts_as_apache = False

    def start_as_apache(self) -> None:
        """Take a broker's word, by which a new group reads a young queue whole."""
        self._starts_as_apache = True

    async def prepare(self, queues: Iterable[Queue]) -> None:
        """Put a new group where it wants to start in the queues that there are now.

        A broker answers 0 both for a new group and for one that stands at 0, so this jumps only
        when sure. The places are read first, so that a member that starts at the same moment
        cannot be moved past what was sent after it had started.
        """
        self._queues_at_start = set(queues)
        if self._start_from == "first" or self._starts_as_apache:
            return
        ordered = sorted(self._queues_at_start)
        try:
            offsets = await all_of(self._offset_at(queue, self._start_from) for queue in ordered)
            brokers = sorted({queue.broker for queue in ordered})
            if not any(await all_of(map(self._has_offsets, brokers))):
                await all_of(map(self.store, ordered, offsets))
        except RocketError as error:
            log.warning(
                "Cannot tell whether the group is new, so it may read old messages: %s", error
            )

    async def _has_offsets(self, broker: str) -> bool:
        reply = await self._session.call(
            self._routes.master(broker), requests.GetProgress(self._group)
        )
        return bool(fastjson.decode(reply.body, dict).get("offsetTable"))

    async def _offset_at(self, queue: Queue, place: Place) -> int:
        return await offset_at(self._session, self._routes, queue, place)

    async def load(self, queue: Queue) -> int:
        """Raises rather than guesses, if the broker cannot be asked."""
        stored = await self.stored(queue)
        if stored is not None:
            return stored
        # Nothing is missed of a queue that has appeared since the start, or of retries.
        is_old = queue in self._queues_at_start and not queue.topic.startswith(RETRY_PREFIX)
        return await self._offset_at(queue, self._start_from if is_old else "first")

    def note_new_topic(self, topic: str) -> None:
        """Nothing of it is from before the start any more."""
        self._queues_at_start = {queue for queue in self._queues_at_start if queue.topic != topic}

    async def stored(self, queue: Queue) -> int | None:
        request = requests.QueryOffset(self._session.on_wire(queue.topic), queue.id, self._group)
        try:
            reply = await self._session.call(self._routes.replica(queue.broker), request)
        except Refusal as error:
            if error.code != ResponseCode.QUERY_NOT_FOUND:
                raise
            return None
        return offset if (offset := int(reply.fields["offset"])) >= 0 else None

    async def store(self, queue: Queue, offset: int, known_at: int | None = None) -> None:
        request = requests.CommitOffset(
            self._session.on_wire(queue.topic), queue.id, self._group, offset, known_at
        )
        await self._session.call(self._routes.replica(queue.broker), request)

    def flush(self) -> None:
        pass


class LocalPositions(GroupPositions):
    """Without a file they last as long as the consumer."""

    def __init__(
        self, session: Session, routes: Routes, group: str, start_from: Place, path: Path | None
    ) -> None:
        super().__init__(session, routes, group, start_from)
        self._path = path
        self._offsets: dict[Queue, int] = {}
        if path and path.exists():
            try:
                self._offsets = {
                    Queue(*row[:3]): int(row[3]) for row in json.loads(path.read_text())
                }
            except (OSError, ValueError, TypeError, LookupError) as error:
                raise InvalidArgument(f"{path} is not a file of offsets: {error}") from None
        self._saved = dict(self._offsets)

    async def prepare(self, queues: Iterable[Queue]) -> None:
        if not self._offsets:
            ordered = sorted(queues)
            offsets = await all_of(self._offset_at(queue, self._start_from) for queue in ordered)
            self._offsets = dict(zip(ordered, offsets, strict=True))

    async def stored(self, queue: Queue) -> int | None:
        return self._offsets.get(queue)

    async def store(self, queue: Queue, offset: int, known_at: int | None = None) -> None:
        self._offsets[queue] = offset

    def flush(self) -> None:
        if self._path and self._offsets != self._saved:
            draft = self._path.with_name(f"{self._path.name}.tmp")
            with draft.open("w") as file:
                json.dump([[*queue, offset] for queue, offset in self._offsets.items()], file)
                file.flush()
                SYSTEM.sync(file.fileno())
            draft.replace(self._path)
            self._saved = dict(self._offsets)
