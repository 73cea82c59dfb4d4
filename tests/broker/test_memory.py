"""Clients of a broker whose budget is small: who waits, who shares, and who is closed."""

from itertools import pairwise

import pytest

from tests.support.broker import Rig, bodies, log_offset, pull_request, send_request
from txrocket.broker.clients.read_allowance import MAX_READING_BYTES
from txrocket.broker.consuming.holds import WAKES_A_TURN
from txrocket.broker.frontends.remoting.long_bodies import SHORT_BYTES
from txrocket.remoting.connection import REQUESTS_A_TURN
from txrocket.remoting.receive_window import NARROW_BYTES, TICK_S, WIDE_BYTES
from txrocket.runtime.budget import PATIENCE_S, Budget
from txrocket.runtime.pace import BYTES_A_TURN
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

MIB = 1024 * 1024
LIMIT = 16 * MIB
LARGE = bytes(range(256)) * 4096 * 2


@pytest.fixture
def rig():
    rig = Rig(mappedFileSizeCommitLog=64 * MIB, flushDiskType="ASYNC_FLUSH")
    rig.client.create_topic(reads=16)
    return rig


@pytest.fixture
def budget(rig):
    return Budget(rig.clock, LIMIT)


@pytest.fixture
def connect(rig, budget):
    return lambda count: [rig.connect(budget=budget) for _ in range(count)]


@pytest.fixture
def loads(rig, monkeypatch):
    """The size of each read of records."""
    lookup, sizes = rig.core.store.lookup, []
    load = lookup.load
    monkeypatch.setattr(lookup, "load", lambda plan: sizes.append(plan.size) or load(plan))
    return sizes


class Upload:
    """A frame that its sender gives to the broker as fast as that reads."""

    def __init__(self, peer, stops_after=None):
        self.peer = peer
        self.opaque, frame = peer.frame(send_request(), LARGE)
        self._unsent = memoryview(frame)[:stops_after]

    def go_on(self, most=WIDE_BYTES):
        transport = self.peer.transport
        if not (self._unsent and transport.connected and transport.producerState == "producing"):
            return False
        size = min(transport.bufferSize, most)
        data, self._unsent = self._unsent[:size], self._unsent[size:]
        self.peer.connection.dataReceived(bytes(data))
        return True


def upload(rig, uploads):
    """Side by side, until none can go on without time passing."""
    while sum(each.go_on() for each in uploads):
        rig.settle()


def are_connected(peers):
    return [peer.transport.connected for peer in peers]


@pytest.mark.parametrize("is_cold", [False, True])
def test_a_large_message_is_read_once_for_all_who_wait(rig, budget, connect, loads, is_cold):
    consumers, rig.disk.is_cold = connect(40), is_cold
    held = [each.begin(pull_request(hold_s=15)) for each in consumers]
    rig.client.send(LARGE)
    assert all(bodies(c.reply(h)) == [LARGE] for c, h in zip(consumers, held, strict=True))
    assert (len(loads), budget.used) == (1, 0)
    assert budget.most_used <= LIMIT


def test_reads_under_way_count_against_their_connection(rig, budget, connect, loads):
    for queue in range(12):
        rig.client.send(LARGE[: MIB // 3], queue=queue)
    (consumer,) = connect(1)
    rig.disk.is_cold = rig.machine.readers.is_held = True
    pulls = [consumer.begin(pull_request(queue=queue)) for queue in range(12)]
    rig.settle()
    assert 0 < sum(loads) <= MAX_READING_BYTES
    rig.machine.readers.is_held = False
    assert [consumer.reply(pull).code for pull in pulls] == [ResponseCode.SUCCESS] * 12
    assert budget.most_used < 2 * MAX_READING_BYTES


@pytest.mark.parametrize("kind", ["view", "key", "retry", "decision"])
def test_every_read_of_a_large_record_waits_for_its_memory(rig, budget, connect, kind):
    sent, half = rig.client.send(LARGE, KEYS="k"), rig.client.send_half(LARGE)
    request = {
        "view": requests.ViewMessage(log_offset(sent)),
        "key": requests.QueryByKey("Orders", "k"),
        "retry": requests.SendBack(log_offset(sent), "billing"),
        "decision": requests.EndTransaction("shop", 0, log_offset(half), 8),
    }[kind]
    (client,) = connect(1)
    budget.charge(LIMIT - MIB)
    asked = client.begin(request)
    assert client.reply(asked) is None
    budget.charge(MIB - LIMIT)
    assert (client.reply(asked).code, budget.used) == (ResponseCode.SUCCESS, 0)


def test_a_consumer_that_does_not_read_is_closed_only_when_another_waits(rig, budget, connect, log):
    for queue in range(8):
        rig.client.send(LARGE, queue=queue)
    *stuck, healthy = connect(7)
    for queue, consumer in enumerate(stuck):
        consumer.begin(pull_request(queue=queue))
        consumer.connection.pauseProducing()
        rig.settle()
    rig.advance(60)
    assert all(are_connected(stuck))
    assert bodies(healthy.pull(queue=7)) == [LARGE]
    assert are_connected(stuck) == [False] + [True] * 5
    assert "has made no progress" in log.lines("warn")[-1]


@pytest.mark.parametrize("sent_bytes", [300 * 1024, 800 * 1024])
def test_senders_that_stop_in_a_frame_give_way_to_one_that_does_not(
    rig, budget, connect, sent_bytes
):
    *stuck, healthy = connect(61)
    stalled = [Upload(peer, stops_after=sent_bytes) for peer in stuck]
    upload(rig, stalled)
    assert all(are_connected(stuck))
    sending = Upload(healthy)
    for _ in range(int(6 * PATIENCE_S / TICK_S)):  # they are closed a budget's worth at a time
        upload(rig, [*stalled, sending])
        rig.advance(TICK_S)
    assert healthy.reply(sending.opaque).code == ResponseCode.SUCCESS
    assert not all(are_connected(stuck))
    assert budget.most_used <= LIMIT


def test_small_requests_go_on_while_large_ones_wait(rig, budget, connect):
    *stuck, other = connect(61)
    upload(rig, [Upload(peer, stops_after=300 * 1024) for peer in stuck])
    assert budget.waiting
    other.send(b"small")
    assert other.bodies() == [b"small"]


def test_more_large_frames_than_fit_all_arrive_and_nobody_is_closed(rig, budget, connect):
    budget = Budget(rig.clock, 3 * LIMIT)
    uploads = [Upload(rig.connect(budget=budget)) for _ in range(28)]
    upload(rig, uploads)
    assert {each.peer.reply(each.opaque).code for each in uploads} == {ResponseCode.SUCCESS}
    assert 2 * LIMIT < budget.most_used <= 3 * LIMIT


def test_so_do_those_of_slow_senders(rig):
    budget = Budget(rig.clock, 3 * LIMIT)
    uploads = [Upload(rig.connect(budget=budget)) for _ in range(28)]
    while sum(each.go_on(32 * 1024) for each in uploads) or budget.waiting:
        rig.advance(TICK_S)
    assert {each.peer.reply(each.opaque).code for each in uploads} == {ResponseCode.SUCCESS}
    assert budget.most_used <= 3 * LIMIT


def test_a_connection_reads_wide_only_while_it_is_busy_and_there_is_room(rig, budget, connect):
    (producer,) = connect(1)
    producer.send(bytes(NARROW_BYTES))
    assert (producer.transport.bufferSize, budget.used) == (WIDE_BYTES, WIDE_BYTES)
    rig.advance(2)
    assert (producer.transport.bufferSize, budget.used) == (NARROW_BYTES, 0)
    budget.charge(LIMIT // 2)
    producer.send(bytes(NARROW_BYTES))
    assert producer.transport.bufferSize == NARROW_BYTES


def test_requests_that_wait_with_ballast_give_way(rig, budget, connect):
    rig.client.send(LARGE, queue=1)
    hoarder, other = connect(2)
    for _ in range(2):
        hoarder.begin(pull_request(hold_s=9999), bytes(7 * MIB))
    pulling = other.begin(pull_request(queue=1))
    assert other.reply(pulling) is None
    rig.advance(PATIENCE_S)
    assert (bodies(other.reply(pulling)), are_connected([hoarder])) == ([LARGE], [False])


def test_sends_that_wait_for_the_disk_slow_their_producers_and_close_nobody():
    rig = Rig(mappedFileSizeCommitLog=64 * MIB)
    budget, rig.machine.syncer.is_held = Budget(rig.clock, LIMIT), True
    producer = rig.connect(budget=budget)
    sends = [producer.begin(send_request(), LARGE) for _ in range(4)]
    assert producer.transport.producerState == "paused"
    rig.advance(2 * PATIENCE_S)
    rig.machine.syncer.is_held = False
    assert [producer.reply(send).code for send in sends] == [ResponseCode.SUCCESS] * 4


def test_large_answers_go_out_a_few_pieces_to_a_turn(rig, connect):
    consumers = connect(40)
    for consumer in consumers:
        consumer.begin(pull_request(hold_s=15))
    rig.client.begin(send_request(), LARGE)
    totals = [0]
    while totals[-1] < len(consumers) * len(LARGE):
        rig.step_clock()
        totals.append(sum(len(each.transport.value()) for each in consumers))
    assert max(after - before for before, after in pairwise(totals)) < 2 * BYTES_A_TURN


def test_large_frames_end_a_few_to_a_turn(rig):
    budget = Budget(rig.clock, 10 * LIMIT)
    uploads, counts = [Upload(rig.connect(budget=budget)) for _ in range(12)], [0]
    while counts[-1] < len(uploads):
        for each in uploads:
            each.go_on()
        rig.step_clock()
        counts.append(rig.core.store.lookup.offsets("Orders", 0).stop)
    assert max(after - before for before, after in pairwise(counts)) <= 2


def test_memory_goes_back_once_after_a_burst(rig):
    returns = []
    budget = Budget(rig.clock, LIMIT, lambda: returns.append(budget.used))
    for size in (MIB, LIMIT):
        budget.charge(size)
        rig.advance(5)
        budget.charge(-size)
        rig.advance(5)
    assert returns == [0]


def hold_many(rig, count):
    consumer = rig.connect()
    for _ in range(count):
        consumer.begin(pull_request(hold_s=15))
    assert rig.core.holds.count == count
    return consumer


@pytest.mark.parametrize("cause", ["a send", "their time", "their connection's end"])
def test_many_holds_end_a_few_to_a_turn(rig, cause):
    consumer, holds = hold_many(rig, 10 * WAKES_A_TURN), rig.core.holds
    counts = [holds.count]
    if cause == "a send":
        rig.client.begin(send_request(), b"hello")
    elif cause == "their time":
        rig.clock.rightNow += 15
    else:
        consumer.hang_up()
    while counts[-1]:
        counts.append(holds.count)
        rig.step_clock()
    assert max(before - after for before, after in pairwise(counts)) <= WAKES_A_TURN


def test_a_crowd_on_one_queue_does_not_delay_the_consumer_of_another(rig):
    hold_many(rig, 10 * WAKES_A_TURN)
    other = rig.connect()
    held = other.begin(pull_request(queue=1, hold_s=15))
    for queue in (0, 1):
        rig.client.begin(send_request(queue=queue), b"hello")
    rig.step_clock()
    assert bodies(other.peek(held)) == [b"hello"]


def test_holds_whose_filter_passes_over_one_message_get_the_next_during_their_round(rig):
    consumer = rig.connect()
    held = [consumer.begin(pull_request(tags="b", hold_s=15)) for _ in range(3 * WAKES_A_TURN)]
    for tag in "ab":
        rig.client.begin(send_request(properties={"TAGS": tag}), tag.encode())
    assert all(bodies(consumer.reply(each)) == [b"b"] for each in held)


def test_the_requests_of_one_read_are_served_a_few_to_a_turn(rig, client):
    opaques, frames = zip(
        *(client.frame(requests.GetMaxOffset("Orders", 0)) for _ in range(999)), strict=True
    )
    client.connection.dataReceived(b"".join(frames))
    assert sum(client.peek(opaque) is not None for opaque in opaques) == REQUESTS_A_TURN
    assert client.reply(opaques[-1]).code == ResponseCode.SUCCESS


@pytest.mark.parametrize("asked", [requests.UpdateGroup(), requests.CheckSubscription()])
def test_a_body_that_should_be_short_is_refused_unread_if_it_is_long(client, asked):
    reply = client.reply(client.begin(asked, b"{1:2," + b" " * SHORT_BYTES + b"}"))
    assert (reply.code, f"the most is {SHORT_BYTES}" in reply.remark) == (1, True)
