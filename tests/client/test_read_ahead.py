"""The bound over all queues, on fake time, with a stand-in for the brokers."""

from collections import Counter

import pytest
from twisted.internet.defer import Deferred, succeed
from twisted.internet.testing import MemoryReactorClock

from txrocket import InvalidArgument, Queue
from txrocket.client import PullConsumer, PushConsumer
from txrocket.client._routes import MASTER_ID, TopicQueues
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import pack_host
from txrocket.wire.bodies import LockedQueues, MemberList, QueuesToLock
from txrocket.wire.codes import PullFlag, ResponseCode
from txrocket.wire.frames import response
from txrocket.wire.records import Record, encode_record

HOST = pack_host("127.0.0.1", 1)
LIMIT = 1024 * 1024
SMALL, LARGE = 2000, 100_000  # below and above a queue's share
QUEUES = [Queue("Orders", "broker-a" if n < 20 else "broker-b", n) for n in range(40)]
EACH = 30

both_sizes = pytest.mark.parametrize("size", [SMALL, LARGE])


class Scene:
    """Stands in for the consumer's pool and connections. Pulls are answered in rounds."""

    is_open = True

    def __init__(self, size, kind=PullConsumer, *arguments, idle=(), frozen=(), **options):
        self.size, self.frozen = size, frozen
        self.ends = {queue.id: 0 if queue.id in idle else EACH for queue in QUEUES}
        self.pulls, self.sent_bytes = [], 0
        self.clock = MemoryReactorClock()
        options |= {"max_total_buffered_bytes": LIMIT, "reactor": self.clock}
        self.consumer = kind("127.0.0.1:1", "billing", {"Orders": "*"}, *arguments, **options)
        self.consumer._session.pool = self
        routes = self.consumer._routes
        routes.known = {
            "Orders": TopicQueues(QUEUES, QUEUES),
            "%RETRY%billing": TopicQueues([], []),
        }
        routes.brokers = {queue.broker: {MASTER_ID: queue.broker} for queue in QUEUES}
        self.consumer.start()

    def connect(self, address):
        return succeed(self)

    def open_connection(self, address):
        return None

    def is_connecting(self, address):
        return False

    def close(self):
        return succeed(None)

    async def call(self, address, command, timeout_s):
        match command.code:
            case requests.ListMembers.code:
                return response(fastjson.encode(MemberList([self.consumer.client_id])))
            case requests.LockQueues.code:
                queues = fastjson.decode(command.body, QueuesToLock).mq_set
                return response(fastjson.encode(LockedQueues(queues)))
        return response(offset=0)

    def request(self, command, timeout_s):
        self.pulls.append((requests.read_request(command, requests.Pull), reply := Deferred()))
        return reply

    def run(self, rounds=60):
        for _ in range(rounds):
            pulls, self.pulls = self.pulls, []
            for pull, reply in pulls:
                if not reply.called:
                    self._answer(pull, reply)
            self.clock.advance(0)

    def _answer(self, pull, reply):
        first, end = pull.queue_offset, self.ends[pull.queue_id]
        if pull.queue_id in self.frozen or (first == end and pull.sys_flag & PullFlag.MAY_HOLD):
            self.pulls.append((pull, reply))
            return
        offsets = range(first, min(first + pull.max_msg_nums, end))
        offsets = offsets[: max(pull.max_msg_bytes // self.size, 1)]
        body = b"".join(
            encode_record(
                Record("Orders", 0, bytes(self.size), {}, 0, 0, 0, HOST, HOST, queue_offset=n)
            )
            for n in offsets
        )
        self.sent_bytes += len(offsets) * self.size
        code = ResponseCode.SUCCESS if offsets else ResponseCode.PULL_NOT_FOUND
        reply.callback(response(body, code=code, nextBeginOffset=offsets.stop, maxOffset=end))

    def poll_all(self, bound=LIMIT):
        """The queue of each message, in the order given. The bound is checked on the way."""
        given = []
        while True:
            self.run(len(QUEUES))
            assert self.sent_bytes - len(given) * self.size <= bound
            before = len(given)
            polling = self.consumer.poll(0, 7)
            polling.addCallback(lambda messages: given.extend(m.queue.id for m in messages))
            self.clock.advance(0)
            if len(given) == before:
                self.sent_bytes -= len(given) * self.size
                return given


@both_sizes
def test_the_bound_holds_and_no_queue_starves(size):
    given = Scene(size).poll_all()
    assert Counter(given) == dict.fromkeys(range(40), EACH)
    assert len(set(given[: len(given) // 2])) == 40


@both_sizes
def test_a_slow_handler_is_not_read_ahead_of(size):
    calls = []
    scene = Scene(size, PushConsumer, lambda _: calls.append(Deferred()) or calls[-1])
    for number in range(40 * EACH):
        scene.run(2)
        assert scene.sent_bytes - len(calls) * size <= LIMIT
        calls[number].callback(None)


@both_sizes
def test_paused_queues_hold_up_no_other(size):
    scene = Scene(size)
    scene.run()
    scene.consumer.pause(*QUEUES[:-1])
    assert scene.poll_all(bound=LIMIT + size) == [39] * EACH
    scene.consumer.resume()
    assert len(scene.poll_all(bound=LIMIT + size)) == 39 * EACH


@both_sizes
def test_blocked_orderly_queues_hold_up_no_other(size):
    handled = []

    def handle(message):
        return handled.append(message) if message.queue.id % 20 == 19 else Deferred()

    Scene(size, PushConsumer, handle, orderly=True, concurrency=40).run(200)
    assert len(handled) == 2 * EACH


@both_sizes
def test_idle_queues_keep_their_long_polls(size):
    scene = Scene(size, idle=range(39))
    scene.run()
    assert scene.poll_all() == [39] * EACH
    assert [bool(pull.sys_flag & PullFlag.MAY_HOLD) for pull, _ in scene.pulls] == [True] * 40
    scene.ends[0] = EACH
    assert scene.poll_all() == [0] * EACH


def test_a_frozen_broker_holds_up_no_other():
    assert len(Scene(LARGE, frozen=range(20)).poll_all()) == 20 * EACH


def test_a_seek_gives_back_a_loan_or_a_place_in_line():
    scene = Scene(LARGE)
    scene.run()
    for queue in QUEUES:
        scene.consumer.seek(queue, EACH - 1)
    scene.sent_bytes = 0
    assert sorted(scene.poll_all()) == list(range(40))


def test_stopping_starts_no_pull():
    scene = Scene(LARGE)
    scene.run()
    scene.consumer.stop()
    scene.clock.advance(0)
    assert scene.pulls == []


def test_the_bound_must_be_above_zero():
    with pytest.raises(InvalidArgument, match="max_total_buffered_bytes"):
        PullConsumer("127.0.0.1:1", "g", max_total_buffered_bytes=0, reactor=MemoryReactorClock())
