"""A real etcd cluster on loopback."""

import json
import subprocess
from contextlib import ExitStack

from interop.harness.ports import LOOPBACK, free_port
from tests.support.live import PATIENCE_S, wait_until
from tests.support.programs import program
from tests.support.server import Server


class EtcdNode(Server):
    def __init__(self, folder, scheme, host):
        super().__init__(folder)
        self.port, peer_port = free_port(), free_port()
        self.ports = {self.port, peer_port}
        self.url = f"{scheme}://{host}:{self.port}"
        self.direct_url = f"{scheme}://{LOOPBACK}:{self.port}"
        self.peer_url = f"http://{host}:{peer_port}"
        self.flags = {
            "name": folder.name,
            "data-dir": "data",
            "listen-client-urls": self.direct_url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": f"http://{LOOPBACK}:{peer_port}",
            "initial-advertise-peer-urls": self.peer_url,
        }

    def command(self):
        return [program("etcd"), *(f"--{flag}={value}" for flag, value in self.flags.items())]


class Etcd(ExitStack):
    """Others dial its nodes at `host`. `tls` is the files of an authority, a certificate and a key:
    with them it serves TLS, and asks clients for a certificate.
    """

    def __init__(self, folder, size=1, host=LOOPBACK, tls=None, **flags):
        super().__init__()
        scheme = "https" if tls else "http"
        self.nodes = [EtcdNode(folder / f"etcd-{n + 1}", scheme, host) for n in range(size)]
        self.endpoints = ";".join(node.url for node in self.nodes)
        flags = {flag.replace("_", "-"): value for flag, value in flags.items()}
        flags["initial-cluster"] = ",".join(f"{n.folder.name}={n.peer_url}" for n in self.nodes)
        if size == 1:
            flags |= {"election-timeout": 100, "heartbeat-interval": 10}  # for a quick start
        self._options = []
        if tls:
            flags |= dict(zip(("trusted-ca-file", "cert-file", "key-file"), tls, strict=True))
            flags["client-cert-auth"] = "true"
            self._options = [f"--cacert={tls[0]}", f"--cert={tls[1]}", f"--key={tls[2]}"]
        for node in self.nodes:
            node.flags |= flags
            self.callback(node.kill)

    def start(self):
        for node in self.nodes:
            node.launch()
        self.wait_until_whole()
        return self

    def wait_until_whole(self):
        for node in self.nodes:
            node.wait_until_listening()
        for node in self.nodes:
            wait_until(lambda n=node: not self._control(n, "endpoint", "health").returncode)

    def control(self, *words, typed=None):
        """What etcdctl prints."""
        ran = self._control(self.nodes[0], *words, typed=typed)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def _control(self, node, *words, typed=None):
        command = [program("etcdctl"), f"--endpoints={node.direct_url}", *self._options, *words]
        return subprocess.run(
            command,
            input=typed,
            env={"ETCDCTL_API": "3"},
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    def leader(self):
        def leads(node):
            ran = self._control(node, "endpoint", "status", "--write-out=json")
            status = json.loads(ran.stdout)[0]["Status"]
            return status.get("leader") == status["header"]["member_id"]

        while not (leaders := list(filter(leads, self.nodes))):
            self.wait_until_whole()
        return leaders[0]

    def require_user(self, user, password, prefix):
        for words in (
            "user add root:root-password",
            "user grant-role root root",
            f"user add {user}:{password}",
            "role add brokers",
            f"role grant-permission brokers --prefix readwrite {prefix}",
            f"user grant-role {user} brokers",
            "auth enable",
        ):
            self.control(*words.split())
