"""Routes of a topic on two replica sets, from a stand-in for the name server."""

import pytest
from twisted.internet.testing import MemoryReactorClock

from txrocket import Unanswered
from txrocket.client._lookout import Lookout
from txrocket.client._routes import SETTLE_S, Routes
from txrocket.client._session import Session
from txrocket.wire import fastjson
from txrocket.wire.bodies import BrokerData, QueueData, Route
from txrocket.wire.codes import Perm
from txrocket.wire.frames import response


class Scene:
    def __init__(self):
        self.clock = MemoryReactorClock()
        self.addresses = {name: {0: f"{name}:0", 1: f"{name}:1"} for name in "ab"}
        self.look_ups = 0
        session = Session("127.0.0.1:1", None, None, None, self.clock)
        session.call_name_server = self._answer
        self.routes = Routes(session)
        Lookout(session, self.routes, keeps_in_touch=False).start()
        self.routes.fetch("Orders")

    async def _answer(self, _):
        self.look_ups += 1
        if self.addresses is None:
            raise Unanswered("no name server answers")
        brokers = [BrokerData(its, name, "east") for name, its in self.addresses.items()]
        queues = [QueueData(name, Perm.READ_WRITE, 1, 1) for name in self.addresses]
        return response(fastjson.encode(Route(brokers, {}, queues)))

    def advance(self, seconds):
        self.clock.pump([0.1] * int(seconds * 10))

    def writable(self):
        return [queue.broker for queue in self.routes.known["Orders"].writable]


@pytest.fixture
def scene():
    return Scene()


def test_keys_keep_their_queues_through_an_election_but_not_through_a_long_outage(scene):
    del scene.addresses["a"][0]
    scene.routes.fetch("Orders")
    scene.advance(SETTLE_S - 0.5)
    assert scene.writable() == ["a", "b"]
    scene.advance(2)
    assert scene.writable() == ["b"]
    scene.addresses["a"] = {0: "a:1"}
    scene.advance(1.5)
    assert (scene.writable(), scene.routes.master("a")) == (["a", "b"], "a:1")


def test_the_name_server_is_left_alone_while_all_is_well_or_a_master_stays_away(scene):
    scene.advance(20)
    assert scene.look_ups == 1
    del scene.addresses["a"][0]
    scene.routes.fetch("Orders")
    scene.advance(31)
    look_ups = scene.look_ups
    scene.advance(20)
    assert scene.look_ups == look_ups < 60


def test_a_name_server_that_is_away_is_warned_of_once_in_a_while(scene, caplog):
    scene.addresses = None
    for _ in range(40):
        scene.routes.refresh("Orders")
        scene.advance(1)
    assert (scene.look_ups, len(caplog.records)) == (41, 2)
