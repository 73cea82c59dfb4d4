"""Gathers the sends that are bound for one queue into batches, for a producer with `linger`."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Final

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._errors import Refusal
from txrocket._values import Queue
from txrocket.client.producing.batch import Batch, Landings, Send
from txrocket.client.producing.sender import Choose, Sender
from txrocket.runtime.timing import Alarm

# Small enough for the broker to work on one batch while the next is being filled.
BATCH_BYTES: Final = 128 * 1024


class _Rerouted(Exception):
    """The topic's queues changed before a batch was sent, so its keys may belong elsewhere."""


class _Lane:
    """An ordered one has one request in flight, so that no retry is overtaken."""

    def __init__(self, gatherer: "Gatherer", is_ordered: bool, queue: Queue | None = None) -> None:
        self.is_ordered = is_ordered
        self.queue = queue
        self.waiting: deque[Batch] = deque()
        self.flying = 0
        self.is_advancing = False
        self.lingering = Alarm(gatherer.clock, partial(gatherer.release, self))


class Gatherer:
    """A send waits in one of three kinds of lane:

    - that of its queue, if it chooses one or the topic has no other;
    - its topic's free one, whose batches go round the queues;
    - while the route is unknown, behind the topic's first send, which finds it out.
    """

    def __init__(self, sender: Sender, linger_s: float, max_bytes: int, flow: Landings) -> None:
        self._sender = sender
        self.clock = sender.clock
        self._linger_s = linger_s
        self._batch_bytes = min(max_bytes, BATCH_BYTES)
        self._flow = flow
        self._lanes: dict[Queue | str, _Lane] = {}
        self._unrouted: dict[str, _Lane] = {}

    def take(self, send: Send, now_s: float) -> Deferred[Any]:
        done: Deferred[Any] = Deferred(send.cancel)
        send.done, send.deadline_s = done, now_s + send.timeout_s
        if send.parts:
            self._place(send)
        else:
            self._flow.landed(send, 0)
            done.callback([])
        return done

    def hurry(self) -> None:
        """Nothing lingers from now on."""
        self._linger_s = 0
        for lane in list(self._lanes.values()):
            self.release(lane)

    def release(self, lane: _Lane) -> None:
        if lane.waiting:
            lane.waiting[-1].is_ready = True
        lane.lingering.clear()
        self._advance(lane)

    def _place(self, send: Send) -> None:
        part = send.parts[0]
        topic = part.messages[0].topic
        queues = self._sender.usable_queues(topic)
        if not queues or topic in self._unrouted:
            lane = self._unrouted.get(topic) or self._unrouted.setdefault(topic, _Lane(self, True))
            lane.waiting.append(self._alone(send, queues))
            self._advance(lane)
            return
        try:
            queue = send.choose(queues) if send.choose else None if len(queues) > 1 else queues[0]
            lane = self._lanes.get(queue or topic) or self._new_lane(topic, queue)
        except Exception:  # from the program's selector
            self._alone(send, queues).settle(Failure())
            return
        size = part.size_in_batch() if send.is_single else None
        if size is None or size > self._batch_bytes:
            self._line_up(lane, self._alone(send, queues))
            return
        batch = lane.waiting[-1] if lane.waiting else None
        is_new = False
        if batch is None or batch.room < size or batch.queues is not queues:
            batch, is_new = Batch(self._sender, self._flow, self._batch_bytes, queues), True
            lane.lingering.clear()
        batch.room -= size
        batch.sends[send], send.batch = None, batch
        if send.deadline_s < batch.earliest_s:
            batch.watch(send)
            lane.lingering.set_by(min(self._linger_s, send.timeout_s / 2))
        if is_new:
            self._line_up(lane, batch)

    def _new_lane(self, topic: str, queue: Queue | None) -> _Lane:
        return self._lanes.setdefault(queue or topic, _Lane(self, queue is not None, queue))

    def _alone(self, send: Send, queues: list[Queue]) -> Batch:
        batch = send.batch = Batch(self._sender, self._flow, 0, queues)
        batch.sends[send] = None
        batch.watch(send)
        return batch

    def _line_up(self, lane: _Lane, batch: Batch) -> None:
        if lane.waiting:
            lane.waiting[-1].is_ready = True
        lane.waiting.append(batch)
        self._advance(lane)

    def _advance(self, lane: _Lane) -> None:
        """In a loop rather than by recursion, however many end without waiting."""
        if lane.is_advancing:
            return
        lane.is_advancing, waiting = True, lane.waiting
        try:
            while waiting and waiting[0].is_ready and not (lane.is_ordered and lane.flying):
                if (batch := waiting.popleft()).sends:
                    lane.flying += 1
                    batch.start(self._chooser(lane, batch)).addBoth(self._ended, lane, batch)
        finally:
            lane.is_advancing = False
        if not waiting:
            lane.lingering.clear()
            if lane.is_ordered and not (lane.queue or lane.flying):
                self._unrouted = {t: its for t, its in self._unrouted.items() if its is not lane}

    def _chooser(self, lane: _Lane, batch: Batch) -> Choose | None:
        if (queue := lane.queue) is None:
            return next(iter(batch.sends)).choose

        def choose(queues: Sequence[Queue]) -> Queue:
            if queues != batch.queues:
                raise _Rerouted
            return queue

        return choose

    def _ended(self, outcome: Any, lane: _Lane, batch: Batch) -> None:
        error = outcome.value if isinstance(outcome, Failure) else None
        if isinstance(error, _Rerouted):
            lane.waiting.appendleft(batch)
            self._place_again(lane)
        elif isinstance(error, Refusal) and not error.retriable and batch.was_shared:
            # It may be the fault of one message, or of the batch's size.
            alone = [self._alone(send, batch.queues) for send in batch.take_back()]
            lane.waiting.extendleft(reversed(alone))
        else:
            batch.settle(outcome)
            for topic, its in list(self._unrouted.items()):
                if its is lane and self._sender.usable_queues(topic):
                    del self._unrouted[topic]
                    self._place_again(lane)
        lane.flying -= 1
        self._advance(lane)

    def _place_again(self, lane: _Lane) -> None:
        sends = [send for batch in lane.waiting for send in batch.take_back()]
        lane.waiting.clear()
        for send in sends:  # so that each can be cancelled by the end of one before it
            self._alone(send, [])
        for send in sends:
            if send.batch:
                send.batch.take_back()
                self._place(send)
