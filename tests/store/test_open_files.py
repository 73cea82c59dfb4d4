import resource

import pytest

from tests.support.broker import Rig, bodies, pull_request
from txrocket.runtime import open_files
from txrocket.runtime.open_files import ReadFiles, connections_allowed
from txrocket.wire.codes import ResponseCode

QUEUES = 100


def allow_files(monkeypatch, limit):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, limit))


@pytest.mark.parametrize(
    ("limit", "connections", "read_files"),
    [(64, 32, 16), (256, 128, 64), (1024, 640, 256), (20_000, 19_616, 256)],
)
def test_the_limit_is_split(monkeypatch, limit, connections, read_files):
    allow_files(monkeypatch, limit)
    assert (connections_allowed(), ReadFiles().share) == (connections, read_files)


def test_no_limit_leaves_room_for_many_connections(monkeypatch):
    allow_files(monkeypatch, resource.RLIM_INFINITY)
    assert connections_allowed() > 1_000_000


def test_the_stores_of_a_process_share_its_files():
    files, stores = ReadFiles(60), [object() for _ in range(3)]
    for store in stores:
        files.join(store)
    assert files.share == 20
    files.leave(stores[0])
    assert files.share == 30


@pytest.fixture
def cold_rig(monkeypatch):
    monkeypatch.setattr(open_files, "MAX_READ_FILES", 16)
    rig = Rig()
    rig.client.create_topic("Orders", QUEUES)
    for queue in range(QUEUES):
        rig.client.send(b"%d" % queue, queue=queue)
    rig = rig.restarted()
    rig.disk.is_cold = True
    return rig


def test_cold_pulls_wait_for_a_file_rather_than_fail(cold_rig):
    client, readers = cold_rig.client, cold_rig.machine.readers
    cold_rig.disk.max_open_files = len(cold_rig.disk.open_files) + 16
    readers.is_held = True
    pulls = [client.begin(pull_request(queue=queue)) for queue in range(QUEUES)]
    cold_rig.settle()
    assert len(readers.jobs) == 2
    readers.is_held = False
    replies = [client.reply(pull) for pull in pulls]
    assert {reply.code for reply in replies} == {ResponseCode.SUCCESS}
    assert [bodies(reply) for reply in replies] == [[b"%d" % queue] for queue in range(QUEUES)]


def test_reads_that_fail_or_are_given_up_pass_their_turn_on(cold_rig):
    leaver, client, readers = cold_rig.connect(), cold_rig.client, cold_rig.machine.readers
    readers.is_held = True
    for queue in range(10):
        leaver.begin(pull_request(queue=queue))
    pulls = [client.begin(pull_request(queue=queue)) for queue in range(QUEUES)]
    leaver.hang_up()
    cold_rig.disk.max_open_files, readers.is_held = 1, False
    assert {client.reply(pull).code for pull in pulls} == {ResponseCode.SERVICE_NOT_AVAILABLE}
    cold_rig.disk.max_open_files = None
    assert client.bodies() == [b"0"]
