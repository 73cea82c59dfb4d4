"""A sender and a reader, on fake time, with brokers that answer when the test says."""

from types import SimpleNamespace

import pytest
from twisted.internet.defer import Deferred, succeed
from twisted.internet.testing import MemoryReactorClock

from txrocket import Message, Queue, Refusal, Unanswered
from txrocket.client._routes import Routes, TopicQueues
from txrocket.client._session import Session
from txrocket.client.consuming.read_ahead import DEFAULT_TOTAL_BYTES, ReadAhead
from txrocket.client.consuming.reader import ReadContext, Reader
from txrocket.client.producing.delivery import Delivery
from txrocket.client.producing.outgoing import Encoder
from txrocket.client.producing.sender import Sender
from txrocket.wire.addresses import pack_host
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command, response
from txrocket.wire.records import Record, encode_record

QUEUES = [Queue("Orders", broker, 0) for broker in "abc"]
HOST = pack_host("127.0.0.1", 1)
RECEIPT = response(msgId="id", queueOffset=0)


class Cluster:
    """A broker's address is its name, and its slave's has a 1 after that."""

    def __init__(self):
        self.clock = MemoryReactorClock()
        self.session = Session("127.0.0.1:1", None, None, None, self.clock)
        self.session.pool = self
        self.routes = Routes(self.session)
        self.routes.known["Orders"] = TopicQueues(QUEUES, QUEUES)
        self.routes.brokers = {name: {0: name, 1: f"{name}1"} for name in "abc"}
        self.routes.refresh = lambda topic: None
        self.presence = SimpleNamespace(greeted=lambda address: succeed({}))
        self.asked = []

    def connect(self, address, *_):
        def request(command, timeout_s):
            answer = Deferred().addTimeout(timeout_s, self.clock, self._time_out)
            self.asked.append(SimpleNamespace(address=address, command=command, answer=answer))
            return answer

        def ask(command, timeout_s, listener):
            request(command, timeout_s).addErrback(lambda f: f.value).addCallback(listener)

        return succeed(SimpleNamespace(request=request, ask=ask, forget=id))

    async def call(self, address, command, timeout_s):
        """A reader asks when its queue's first message was stored."""
        return response(timestamp=1)

    def open_connection(self, address):
        return None

    def _time_out(self, *_):
        raise Unanswered("timed out")

    def answer(self, reply):
        self.asked[-1].answer.callback(reply)

    def sender(self, avoid_slow=False):
        sender = Sender(self.session, self.routes, self.presence, "shop", avoid_slow)

        def send(choose=None):
            outgoing, outcomes = Encoder(None, 100).single(Message("Orders", "x"), 86400 * 40), []
            Delivery(sender, [outgoing], choose, 9).done.addBoth(outcomes.append)
            return outcomes

        return send

    def reader(self, max_buffered=100):
        positions = SimpleNamespace(load=lambda queue: succeed(0))
        parts = self.session, self.routes, self.presence, positions
        limits = max_buffered, 9999, ReadAhead(self.clock, DEFAULT_TOTAL_BYTES)
        reader = Reader(ReadContext(*parts, "billing", *limits, id), QUEUES[0], "*")
        reader.start()
        return reader


@pytest.fixture
def cluster():
    return Cluster()


def pulled(offsets, replica=0):
    records = (
        Record("Orders", 0, b"x", {}, 0, 0, 0, HOST, HOST, queue_offset=offset)
        for offset in offsets
    )
    body = b"".join(map(encode_record, records))
    return response(body, nextBeginOffset=offsets.stop, suggestWhichBrokerId=replica)


def test_three_brokers_that_hang_share_one_deadline(cluster):
    outcomes = cluster.sender()()
    cluster.clock.pump([1] * 8)
    assert not outcomes
    cluster.clock.advance(1)
    assert outcomes[0].check(Unanswered)
    assert sorted(each.address for each in cluster.asked) == ["a", "b", "c"]


def test_a_chosen_queue_is_kept_through_retries(cluster):
    outcomes = cluster.sender()(lambda queues: queues[1])
    for _ in range(2):
        cluster.answer(Command(ResponseCode.SYSTEM_BUSY))
    cluster.answer(RECEIPT)
    assert [each.address for each in cluster.asked] == ["b"] * 3
    assert outcomes[0][0].queue == QUEUES[1]


def test_an_illegal_message_is_not_sent_again(cluster):
    outcomes = cluster.sender()()
    cluster.answer(Command(ResponseCode.MESSAGE_ILLEGAL))
    assert (outcomes[0].type, len(cluster.asked)) == (Refusal, 1)


@pytest.mark.parametrize("avoid_slow", [False, True])
def test_a_slow_broker_can_be_avoided_for_a_while(cluster, avoid_slow):
    def brokers_used():
        del cluster.asked[:]
        for _ in range(6):
            send()
            cluster.answer(RECEIPT)
        return {each.address for each in cluster.asked}

    send = cluster.sender(avoid_slow)
    send()
    slow = cluster.asked[0].address
    cluster.clock.advance(1)
    cluster.answer(RECEIPT)
    assert (slow not in brokers_used()) == avoid_slow
    cluster.clock.advance(60)
    assert slow in brokers_used()


def test_a_late_reply_for_a_queue_that_was_given_up_moves_no_offset(cluster):
    reader = cluster.reader()
    late = cluster.asked[-1].answer
    reader.stop()
    late.callback(pulled(range(5)))
    assert (reader.finished_to, len(reader.buffer)) == (0, 0)


def test_a_full_buffer_stops_the_pulls_until_some_is_taken(cluster):
    reader = cluster.reader(max_buffered=5)
    cluster.answer(pulled(range(5)))
    assert len(cluster.asked) == 1
    reader.take(1)
    assert cluster.asked[1].command.fields["queueOffset"] == "5"


def test_a_reader_goes_to_a_slave_when_told_and_back_when_that_fails(cluster):
    cluster.reader()
    cluster.answer(pulled(range(1), replica=1))
    cluster.answer(Command(ResponseCode.SYSTEM_ERROR))
    cluster.clock.advance(1)
    assert [each.address for each in cluster.asked] == ["a", "a1", "a"]
