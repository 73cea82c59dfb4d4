"""A store that 0.1.0 wrote, which every later release must open. Its archive never changes.

Its broker was killed, with the last two orders beyond its checkpoint.
"""

import pytest

from tests.support.archives import disk_of
from tests.support.broker import Rig
from tests.support.machine import START_S
from txrocket.wire import requests


@pytest.fixture(params=[(), ("consumequeue", "index")], ids=["whole", "rebuilt"])
def rig(request):
    return Rig(
        disk_of("txrocket-format-1", request.param), START_S + 30, mappedFileSizeCommitLog=2048
    )


def test_messages_keys_offsets_and_settings(client):
    for queue in (0, 1):
        expected = [b"order %d" % number + b"." * 200 for number in range(queue, 8, 2)]
        assert client.bodies(queue=queue, tags="paid") == expected
    assert [len(client.by_key(f"order-{number}")) for number in range(9)] == [1] * 8 + [0]
    assert client.committed() == 2
    assert (
        client.json(requests.GetAllGroups())["subscriptionGroupTable"]["billing"]["retryMaxTimes"]
        == 3
    )
    assert [body[:7] for body in client.bodies("%DLQ%billing")] == [b"order 0"]
    assert client.bodies("Gone") == []


def test_what_was_waiting_goes_on_and_what_was_over_stays_so(rig, client):
    assert client.bodies("Later") == [b"committed", b"delivered"]
    client.ok(requests.EndTransaction("shop", 2, 4929, 8))
    rig.clock.advance(7200)
    rig.settle()
    assert sorted(client.bodies("Later", offset=2)) == [b"delayed", b"timed", b"undecided"]
