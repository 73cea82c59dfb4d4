"""What a program meets before any server answers."""

import inspect
import subprocess
import sys

import pytest
from twisted.internet.testing import MemoryReactorClock

from txrocket import InvalidArgument, Message, NotRunning, aio, blocking, client
from txrocket.client.threaded import options
from txrocket.wire.addresses import split_address

ADDRESS = "127.0.0.1:1"  # never dialled


def test_importing_brings_in_no_server_and_no_global_reactor():
    program = "import sys, txrocket.aio, txrocket.compat; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    unwanted = {"twisted.internet.reactor", "txrocket.broker", "txrocket.namesrv", "txrocket.store"}
    assert "txrocket.client" in modules
    assert not unwanted.intersection(modules)


@pytest.mark.parametrize("style", [aio, blocking])
@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("Producer", options.ProducerOptions),
        ("PushConsumer", options.PushOptions),
        ("PullConsumer", options.PullOptions),
        ("SimpleConsumer", options.SimpleOptions),
        ("Admin", options.Options),
    ],
)
def test_each_style_has_every_method_and_option(style, name, typed):
    def methods(module):
        return {each for each in dir(getattr(module, name)) if not each.startswith("_")}

    def parameters(module):
        return set(inspect.signature(getattr(module, name)).parameters)

    assert methods(style) == methods(client)
    assert parameters(style) - {"options"} | set(typed.__annotations__) == parameters(client) - {
        "reactor"
    }


def test_two_clients_of_one_process_have_different_ids():
    ids = {client.Producer(ADDRESS, reactor=MemoryReactorClock()).client_id for _ in range(2)}
    assert len(ids) == 2


def test_the_name_servers_can_come_from_the_environment(monkeypatch):
    monkeypatch.delenv("NAMESRV_ADDR", raising=False)
    with pytest.raises(InvalidArgument, match="NAMESRV_ADDR"):
        client.Admin(reactor=MemoryReactorClock())
    monkeypatch.setenv("NAMESRV_ADDR", "[::1]:9876; localhost:9877;")
    servers = client.Admin(reactor=MemoryReactorClock())._session.name_servers
    assert list(map(split_address, servers)) == [("::1", 9876), ("localhost", 9877)]


def test_a_client_that_is_not_running_says_so():
    with pytest.raises(NotRunning, match="call start"):
        blocking.Producer(ADDRESS).send(Message("Orders", "x"))


def test_a_blocking_consumer_refuses_a_coroutine_function():
    async def handle(message):
        pass

    with pytest.raises(InvalidArgument, match="aio"):
        blocking.PushConsumer(ADDRESS, "billing", {"Orders": "*"}, handle)
