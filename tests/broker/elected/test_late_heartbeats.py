"""A new master's consumers, whose heartbeats may reach it only after their pulls."""

import pytest

from tests.support.broker import bodies
from tests.support.world.scenes import started
from txrocket.broker.clients.members import SETTLING_S
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.wire.codes import ResponseCode


def new_master(**keys):
    world, master, *_ = started(**keys)
    world.advance(SETTLING_S)
    master.kill()
    return world, world.master()


def test_it_serves_a_subscription_by_tags_that_it_does_not_know_for_a_while():
    world, master = new_master()
    client = master.client
    assert bodies(client.pull(tags=None)) == [b"first"]
    by_sql = client.pull(tags=None, expression_type="SQL92")
    assert by_sql.code == ResponseCode.SUBSCRIPTION_NOT_EXIST

    client.join(wants={"Orders": "paid"}, version=1)
    assert bodies(client.pull(tags=None, sub_version=1)) == []
    assert bodies(client.pull(tags=None, sub_version=2)) == [b"first"]

    world.advance(SETTLING_S)
    assert client.pull(tags=None, sub_version=2).code == ResponseCode.SUBSCRIPTION_NOT_LATEST
    assert client.pull(tags=None, group="other").code == ResponseCode.SUBSCRIPTION_NOT_EXIST


@pytest.mark.parametrize(("after_s", "warnings"), [(0, 0), (SETTLING_S, 1)])
def test_a_client_that_moves_to_master_address_is_not_taken_for_two(log, after_s, warnings):
    world, master = new_master(masterAddress="192.0.2.10:10911")
    master.client.join(client_id="c1")
    world.advance(after_s)
    world.pool = ConnectionPool(world.clients, Handlers())  # for a second connection
    master.client.join(client_id="c1")
    assert sum("two clients with one id" in line for line in log.lines("warn")) == warnings
