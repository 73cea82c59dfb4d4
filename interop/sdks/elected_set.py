"""`txrocket up --replicas 3`, whose members are processes that elect their master."""

import json
import os
import signal
from pathlib import Path

from interop.harness.kinds import Txrocket
from interop.harness.process import Process
from interop.harness.waiting import wait_until
from interop.sdks import accounts
from interop.sdks.cluster import Cluster
from tests.support.acl import write_rules
from tests.support.live import LiveClient
from txrocket import Credentials
from txrocket.wire import fastjson
from txrocket.wire.replica_status import ReplicaStatus
from txrocket.wire.requests import GetReplicaStatus, HandOver

_ANY_PORTS = ("--port=0", "--broker-port=0", "--grpc-port=0")


class ElectedSet(Process):
    def __init__(self, kind: Txrocket, folder: Path, *, is_guarded: bool) -> None:
        self.kind = kind
        self._is_guarded = is_guarded
        options = ["--json", "--no-console", "--replicas=3", f"--data={folder / 'data'}"]
        if is_guarded:
            write_rules(folder, accounts.PLAIN_ACL)
            options += ["--set=aclEnable=true", f"--set=rocketmqHome={folder}"]
        command = [str(kind.scripts / "txrocket"), "up", *_ANY_PORTS, *options]
        super().__init__(command, folder, piped=True)

    def start(self) -> None:
        super().start()
        self._ready = json.loads(self.read_line(timeout_s=60))
        self._pids: dict[str, int] = self._ready["pids"]
        wait_until(
            lambda: all(each.is_in_sync and each.can_stand for each in self._statuses().values()),
            "every member to be in sync",
        )

    def cluster(self) -> Cluster:
        """As it is now, since topics and groups are made on the master."""
        addresses = self._ready["grpc"], self._ready["namesrv"], [self.master()]
        return Cluster(*addresses, is_guarded=self._is_guarded)

    def master(self) -> str:
        def serving() -> list[str]:
            return [member for member, its in self._statuses().items() if its.is_serving]

        return wait_until(serving, "a master")[0]

    def kill_master(self) -> None:
        """It comes back as a replica, but is not asked for its status again."""
        os.kill(self._pids.pop(self.master()), signal.SIGKILL)

    def switch_over(self) -> None:
        with self._connect(self.master()) as client:
            client.ok(HandOver())

    def _statuses(self) -> dict[str, ReplicaStatus]:
        return {member: self._status(member) for member in self._pids}

    def _status(self, member: str) -> ReplicaStatus:
        with self._connect(member) as client:
            return fastjson.decode(client.ok(GetReplicaStatus()).body, ReplicaStatus)

    def _connect(self, member: str) -> LiveClient:
        return LiveClient(member, Credentials(*accounts.ADMIN) if self._is_guarded else None)
