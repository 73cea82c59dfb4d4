"""Moving between pull and pop, and the queues that the broker shares out."""

import pytest

from tests.support.popping import VOID, bodies_of, mode_request
from tests.support.world.replica_set import World
from txrocket.wire import fastjson, pop_requests, requests
from txrocket.wire.bodies import ReadProgress
from txrocket.wire.codes import ResponseCode
from txrocket.wire.pop import AssignmentList, AssignmentQuery


def test_pops_go_on_where_pulls_stopped(client):
    sent = client.send_numbered(5)
    client.commit(2, group="workers")
    assert bodies_of(client.pop(init_mode=1)) == sent[2:]


def test_pulls_go_on_at_the_oldest_unfinished_and_overrule_the_pops(rig, client):
    sent = client.send_numbered(5)
    jobs = client.pop(4)
    client.ack(jobs[0], jobs[2])
    assert client.committed(group="workers") == 1
    rig.advance(1)
    client.commit(4, group="workers")
    assert client.call(jobs[1].ack()).code == VOID
    assert bodies_of(rig.restarted(later_s=31).client.pop_all()) == sent[4:]


def test_progress_counts_finished_messages_wherever_they_lie(client):
    client.send_numbered(10)
    client.ack(*client.pop(8)[2:])
    table = client.json(requests.GetProgress("workers", "Orders"), ReadProgress).offset_table
    (first,) = (progress for progress in table.values() if progress.broker_offset)
    assert (first.consumer_offset, first.pull_offset, first.broker_offset) == (6, 8, 10)


@pytest.mark.parametrize("is_online", [False, True])
def test_a_reset_takes_back_what_is_in_flight(rig, client, is_online):
    sent = client.send_numbered(3)
    if is_online:
        rig.connect().join("workers")
    first, *others = client.pop()
    client.ack(*others)
    if client.call(requests.ResetOffsets("Orders", "workers", 0)).code:
        client.commit(0, group="workers")  # as the tools do for a group that is offline
    assert client.call(first.ack()).code == VOID
    assert [(job.body, job.retries) for job in client.pop()] == [(body, 0) for body in sent]


class TestAssignment:
    @pytest.fixture
    def world(self):
        world = World(1, minInSyncReplicas=1).start()
        world.master().client.create_topic(reads=4)
        return world

    def shares(self, world, count, **fields):
        client, ids = world.master().client, [f"c{n}" for n in range(count)]
        members = world.master().core.members
        client.join("workers", "c0")
        members.client_ids = lambda *_: ids  # as the world's client has one connection

        def share(client_id):
            query = AssignmentQuery("Orders", "workers", client_id, **fields)
            reply = client.ok(pop_requests.QueryAssignment(), fastjson.encode(query))
            found = fastjson.decode(reply.body, AssignmentList).message_queue_assignments
            return found[0].mode, [each.message_queue.queue_id for each in found]

        return list(map(share, ids))

    def test_members_pull_unless_told_otherwise(self, world):
        assert self.shares(world, 2) == [("PULL", [0, 1]), ("PULL", [2, 3])]
        assert self.shares(world, 2, strategy_name="AVG_BY_CIRCLE")[0] == ("PULL", [0, 2])

    @pytest.mark.parametrize(
        ("sharing", "queues"),
        [
            (0, [[-1]] * 6),
            (2, [[-1]] * 3),
            (1, [[0, 1], [1, 2], [2, 3], [0, 3]]),
            (1, [[0], [1], [2], [3], [0]]),
        ],
    )
    def test_those_that_pop_share_queues(self, world, sharing, queues):
        world.master().client.ok(*mode_request(sharing=sharing))
        assert self.shares(world, len(queues)) == [("POP", its) for its in queues]

    def test_a_mode_outlives_a_kill_and_can_be_taken_back(self, world):
        (member := world.master()).client.ok(*mode_request())
        member.kill()
        member.start()
        assert self.shares(world, 1) == [("POP", [-1])]
        member.client.ok(*mode_request("PULL"))
        assert self.shares(world, 1) == [("PULL", [0, 1, 2, 3])]


def test_a_retry_topic_has_no_mode(client):
    assert client.call(*mode_request(topic="%RETRY%workers")).code == ResponseCode.NO_PERMISSION


def test_an_unknown_strategy_is_an_error(client):
    query = fastjson.encode(AssignmentQuery("Orders", "workers", "c1", "CONSISTENT_HASH"))
    assert "AVG or AVG_BY_CIRCLE" in client.call(pop_requests.QueryAssignment(), query).remark
