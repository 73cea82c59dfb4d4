from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import LockedQueues, MessageQueue, QueuesToLock


def ask(client, request, client_id, *queue_ids, group="billing"):
    queues = [MessageQueue("broker-a", queue_id, "Orders") for queue_id in queue_ids]
    return client.ok(request, fastjson.encode(QueuesToLock(group, client_id, queues)))


def lock(client, *arguments, **keywords):
    reply = ask(client, requests.LockQueues(), *arguments, **keywords)
    return [queue.queue_id for queue in fastjson.decode(reply.body, LockedQueues).queues]


def test_a_queue_has_one_owner_in_each_group_and_only_that_one_unlocks(client):
    assert lock(client, "c1", 0, 1) == [0, 1]
    assert lock(client, "c2", 1, 2) == [2]
    assert lock(client, "c2", 1, group="audit") == [1]
    ask(client, requests.UnlockQueues(), "c2", 0)
    ask(client, requests.UnlockQueues(), "c1", 1)
    assert lock(client, "c3", 0, 1) == [1]


def test_a_lock_outlives_its_connection_and_lapses_60_s_after_its_last_renewal(rig, client):
    owner = rig.connect()
    lock(owner, "c1", 0)
    rig.advance(50)
    assert lock(owner, "c1", 0) == [0]
    owner.hang_up()
    rig.advance(60)
    assert lock(client, "c2", 0) == []
    rig.advance(0.1)
    assert lock(client, "c2", 0) == [0]
