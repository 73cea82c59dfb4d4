"""What signals do to a real member of an elected set."""

import signal
from contextlib import ExitStack

import pytest

from interop.harness.ports import LOOPBACK, free_port
from tests.support.broker import SMALL_FILES, send_request
from tests.support.etcd import Etcd
from tests.support.live import TXROCKET, LiveClient, wait_until
from tests.support.server import Server
from txrocket import Message, blocking
from txrocket.wire import fastjson, requests
from txrocket.wire.forwarding import MOVED_TO
from txrocket.wire.replica_status import ReplicaStatus

LINGERING = "a second signal ends the wait"
LEFT_ALONE = "No producer uses this broker any more"


class Plugin(Server):
    def __init__(self, folder, name, **keys):
        super().__init__(folder)
        self.port = free_port(-2, 1)
        self.address = f"{LOOPBACK}:{self.port}"
        self._name, self._keys = name, keys | {"listenPort": self.port}

    def command(self):
        settings = (f"--set={key}={value}" for key, value in self._keys.items())
        return [TXROCKET.with_name("twistd"), "-n", self._name, *settings]

    def status(self):
        with LiveClient(self.address) as client:
            return fastjson.decode(client.ok(requests.GetReplicaStatus()).body, ReplicaStatus)


@pytest.fixture
def servers(tmp_path):
    """The name server, the master and its replica."""
    with ExitStack() as stack:
        etcd = stack.enter_context(Etcd(tmp_path)).start()
        namesrv = Plugin(tmp_path / "namesrv", "rocket-namesrv")
        keys = {"namesrvAddr": namesrv.address, "etcdEndpoints": etcd.endpoints, **SMALL_FILES}
        members = [Plugin(tmp_path / name, "rocket-broker", **keys) for name in "ab"]
        for server in (namesrv, *members):
            stack.callback(server.kill)
            server.start()
        wait_until(lambda: all(s.can_stand and s.is_in_sync for s in map(Plugin.status, members)))
        yield namesrv, *sorted(members, key=lambda member: not member.status().is_serving)
        assert not any("Traceback" in member.log for member in members)


def test_a_master_passes_sends_on_until_a_second_signal(servers):
    _, master, replica = servers
    with LiveClient(master.address) as client:  # which, like a stock one, never hangs up
        client.send()
        master.terminate()
        wait_until(lambda: LINGERING in master.log)
        assert client.ok(send_request(), b"x").fields[MOVED_TO] == replica.address
        master.terminate()
        assert master.wait() == -signal.SIGTERM
    assert "Stopping, though producers may still use" in master.log
    assert "stopped" in master.log


def test_our_producer_lets_a_master_go_and_sends_to_the_next(servers):
    namesrv, master, _ = servers
    with blocking.Producer(namesrv.address) as producer:
        first = producer.send(Message("Orders", "1"), order_key="a")
        master.terminate()
        assert master.wait() == -signal.SIGTERM
        second = producer.send(Message("Orders", "2"), queue=first.queue)
    assert LEFT_ALONE in master.log
    assert second.queue_offset == 1
