"""An orderly consumer whose lock lapses, on fake time, with a stand-in for its broker."""

import pytest
from twisted.internet.defer import Deferred, succeed
from twisted.internet.testing import MemoryReactorClock

from txrocket import Queue, Unanswered
from txrocket.client import PushConsumer
from txrocket.client._routes import MASTER_ID, TopicQueues
from txrocket.client.consuming.locks import RENEW_S, TRUSTED_S
from txrocket.client.consuming.push import STOP_PATIENCE_S
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import pack_host
from txrocket.wire.bodies import LockedQueues, MemberList, QueuesToLock
from txrocket.wire.frames import response
from txrocket.wire.records import Record, encode_record

QUEUE = Queue("Orders", "broker-a", 0)
HOST = pack_host("127.0.0.1", 1)
MESSAGES = 5
# A little after the renewals have begun, as on a real network.
LOCKED_S = 1
LAPSED_S = LOCKED_S + TRUSTED_S


class Broker:
    """Stands in for the consumer's connection pool, and for its one connection."""

    is_open = True

    def __init__(self, clock):
        self._clock = clock
        self.members = []
        self.committed = 0
        self.lock_delay_s = 0  # None for no answer
        self.is_locked_by_another = False
        self.unlocks = 0

    def connect(self, address):
        return succeed(self)

    def open_connection(self, address):
        return None

    def is_connecting(self, address):
        return False

    def close(self):
        return succeed(None)

    def request(self, pull, timeout_s):
        offsets = range(int(pull.fields["queueOffset"]), MESSAGES)
        if not offsets:
            return Deferred()
        records = (
            Record("Orders", 0, b"x", {}, 0, 0, 0, HOST, HOST, queue_offset=n) for n in offsets
        )
        return succeed(response(b"".join(map(encode_record, records)), nextBeginOffset=MESSAGES))

    async def call(self, address, command, timeout_s):
        match command.code:
            case requests.ListMembers.code:
                return response(fastjson.encode(MemberList(self.members)))
            case requests.QueryOffset.code:
                return response(offset=self.committed)
            case requests.CommitOffset.code:
                self.committed = int(command.fields["commitOffset"])
            case requests.LockQueues.code:
                return await self._lock(fastjson.decode(command.body, QueuesToLock).mq_set)
            case requests.UnlockQueues.code:
                self.unlocks += 1
        return response()

    async def _lock(self, queues):
        if self.lock_delay_s is None:
            raise Unanswered("the broker is away")
        if self.lock_delay_s:
            self._clock.callLater(self.lock_delay_s, (waiting := Deferred()).callback, None)
            await waiting
        return response(fastjson.encode(LockedQueues([] if self.is_locked_by_another else queues)))


class Scene:
    """The consumer has the lock from LOCKED_S, and its handler is at work on the first message."""

    def __init__(self):
        self.clock = MemoryReactorClock()
        self.handled = []
        self.first_call = Deferred()
        self.consumer = PushConsumer(
            "127.0.0.1:1",
            "billing",
            {"Orders": "*"},
            self._handle,
            orderly=True,
            start_from="first",
            reactor=self.clock,
        )
        self.broker = self.consumer._session.pool = Broker(self.clock)
        routes = self.consumer._routes
        routes.known = {
            "Orders": TopicQueues([QUEUE], [QUEUE]),
            "%RETRY%billing": TopicQueues([], []),
        }
        routes.brokers = {QUEUE.broker: {MASTER_ID: "broker"}}
        self.consumer.start()
        self.broker.members = [self.consumer.client_id]
        self.run_until(LOCKED_S + 1)
        assert self.handled == [0]

    def _handle(self, message):
        self.handled.append(message.queue_offset)
        return self.first_call if len(self.handled) == 1 else None

    def run_until(self, time_s):
        while self.clock.seconds() < time_s:
            self.clock.advance(0.25)

    def lapse_during_a_slow_renewal(self):
        """Renewals fail, and at the end the answer to the last is still a second away."""
        self.broker.lock_delay_s = None
        self.run_until(TRUSTED_S - 1)
        self.broker.lock_delay_s = LOCKED_S + 2
        self.run_until(LAPSED_S + 1)
        self.broker.lock_delay_s = 0


@pytest.fixture
def scene(caplog):
    yield Scene()
    assert not [record for record in caplog.get_records("call") if record.exc_info]


def test_it_goes_on_once_a_lock_that_lapsed_during_a_renewal_is_back(scene):
    scene.lapse_during_a_slow_renewal()
    scene.first_call.callback(None)
    scene.run_until(LAPSED_S + 5)
    assert scene.handled[-MESSAGES:] == list(range(MESSAGES))
    assert scene.broker.committed == MESSAGES


def test_it_goes_on_from_where_another_member_got_meanwhile(scene):
    scene.lapse_during_a_slow_renewal()
    scene.broker.committed = 3
    scene.first_call.callback(None)
    scene.run_until(LAPSED_S + 5)
    assert scene.handled == [0, 3, 4]


def test_it_commits_nothing_while_its_lock_may_be_anothers(scene):
    scene.broker.lock_delay_s = None
    scene.run_until(LAPSED_S + 1)
    scene.broker.committed = 3
    scene.first_call.callback(None)
    scene.run_until(TRUSTED_S + 2 * RENEW_S)
    assert (scene.handled, scene.broker.committed) == ([0], 3)


def test_a_lock_that_lapses_as_the_process_is_paused_is_not_committed_to(scene):
    scene.first_call.callback(None)
    scene.broker.committed, scene.broker.is_locked_by_another = 3, True
    scene.clock.advance(2 * TRUSTED_S)
    scene.run_until(3 * TRUSTED_S)
    assert (scene.handled, scene.broker.committed) == ([0], 3)


def test_a_lock_that_is_back_waits_for_the_handler_that_is_still_at_work(scene):
    scene.broker.is_locked_by_another = True
    scene.run_until(RENEW_S + 1)
    scene.broker.is_locked_by_another = False
    scene.run_until(3 * TRUSTED_S)
    assert scene.handled == [0]
    scene.first_call.callback(None)
    scene.run_until(3 * TRUSTED_S + 2)
    assert scene.handled == [0, *range(MESSAGES)]


def test_a_renewal_that_is_slow_but_in_time_repeats_nothing(scene):
    scene.broker.lock_delay_s = RENEW_S - 1
    scene.run_until(3 * TRUSTED_S)
    scene.first_call.callback(None)
    scene.run_until(3 * TRUSTED_S + 1)
    assert (scene.handled, scene.broker.unlocks) == (list(range(MESSAGES)), 0)


def test_a_stop_waits_only_so_long_for_the_handler_of_a_lost_queue(scene):
    scene.broker.is_locked_by_another = True
    scene.run_until(RENEW_S + 1)
    stopped = []
    scene.consumer.stop().addBoth(stopped.append)
    scene.run_until(RENEW_S + STOP_PATIENCE_S)
    assert stopped == []
    scene.run_until(RENEW_S + STOP_PATIENCE_S + 2)
    assert stopped == [None]
