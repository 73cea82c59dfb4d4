"""Servers of either make with a gRPC access point, and the topics and groups made on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from interop.harness import jvm, probe
from interop.harness.clients import unique_name
from interop.harness.kinds import Apache, ApacheWithProxy, Kind, proxy_command
from interop.harness.lab import Lab
from interop.harness.ports import LOOPBACK, free_port
from interop.harness.process import Process
from interop.harness.servers import Broker
from interop.harness.waiting import wait_until
from interop.sdks import accounts
from tests.support.acl import write_rules

RETRY_DELAY_S = 1
QUICK_CHECKS = {
    "transactionTimeOut": 1000,
    "transactionCheckInterval": 500,
    "transactionCheckMax": 99,
}

_APACHE_CONF = {
    "enableMixedMessageType": True,
    "recallMessageEnable": True,
    # Until it has noted a commit, by default for 3 s, it checks again and commits a second copy.
    "transactionOpBatchInterval": 50,
}


@dataclass(frozen=True)
class Cluster:
    endpoints: str
    namesrv: str
    masters: Sequence[str]
    is_apache: bool = False
    is_guarded: bool = False
    brokers: Sequence[Broker] = ()

    @property
    def poll_s(self) -> int:
        """Apache's is the shortest that it allows."""
        return 5 if self.is_apache else 1

    @property
    def invisible_s(self) -> int:
        """Apache's is the shortest that it allows."""
        return 10 if self.is_apache else 3

    def topic(self, message_type: str | None = None, name: str = "", queues: int = 4) -> str:
        """A new topic. Without a type it takes every type."""
        name = name or unique_name("topic")
        if self.is_apache:
            message_type = message_type or "MIXED"
        for master in self.masters:
            probe.create_topic(master, name, queues, queues, message_type, self._admin_keys)
        self.wait_for_route(name)
        return name

    def group(self, name: str = "", *, fifo: bool = False, retries: int = 16) -> str:
        """A new group, whose retries come after `RETRY_DELAY_S`."""
        delays = {"next": [RETRY_DELAY_S * 1000] * 18}
        config = {
            "groupName": name or unique_name("group"),
            "consumeMessageOrderly": fifo,
            "retryMaxTimes": retries,
            "groupRetryPolicy": {"type": "CUSTOMIZED", "customizedRetryPolicy": delays},
        }
        for master in self.masters:
            probe.create_group(master, config, self._admin_keys)
        return config["groupName"]

    def wait_for_route(self, topic: str) -> None:
        wait_until(
            lambda: len(probe.routed_brokers(self.namesrv, topic)) == len(self.masters),
            f"the route of {topic}",
            timeout_s=90,
        )

    def wait_until_listening(self) -> None:
        def is_listening() -> bool:
            try:
                probe.connect(self.endpoints).close()
            except OSError:
                return False
            return True

        wait_until(is_listening, f"gRPC at {self.endpoints}", timeout_s=90)

    @property
    def _admin_keys(self) -> probe.Keys | None:
        return accounts.ADMIN if self.is_guarded and not self.is_apache else None


def start_cluster(
    lab: Lab, kind: Kind, *, size: int = 1, is_guarded: bool = False, **conf: object
) -> Cluster:
    """`size` brokers with `conf`. Clients are given one address, however many there are."""
    namesrv, port = lab.namesrv(kind), free_port()
    is_apache = isinstance(kind, Apache)
    conf = {"enablePropertyFilter": True, **conf}
    if is_apache:
        proxy_conf = {
            "rocketMQClusterName": "Interop",
            "namesrvAddr": namesrv.address,
            "grpcServerPort": port,
            **(accounts.APACHE_PROXY_CONF if is_guarded else {}),
        }
        conf |= _APACHE_CONF | (accounts.APACHE_BROKER_CONF if is_guarded else {})
        if size == 1:
            kind = ApacheWithProxy(kind.broker_jvm_options, proxy_conf=proxy_conf)

    brokers = []
    for number in range(size):
        own = {"brokerName": f"broker-{number}"}
        if not is_apache:
            own |= {"grpcServerPort": free_port() if number else port, "aclEnable": is_guarded}
        brokers.append(broker := lab.broker(kind, namesrv, start=False, **conf, **own))
        if is_guarded and not is_apache:
            write_rules(broker.folder, accounts.PLAIN_ACL)
        broker.launch()
    for broker in brokers:
        broker.wait_until_ready()
        if is_guarded and is_apache:
            probe.create_apache_user(broker.address, accounts.SHOP, accounts.APACHE_RULES)
    if is_apache and size > 1:
        lab.start("apache-proxy", lambda folder: _separate_proxy(folder, proxy_conf))

    masters = [broker.address for broker in brokers]
    endpoints = f"{LOOPBACK}:{port}"
    cluster = Cluster(endpoints, namesrv.address, masters, is_apache, is_guarded, brokers)
    cluster.wait_until_listening()
    return cluster


def _separate_proxy(folder: Path, conf: Mapping[str, object]) -> Process:
    """Proxies in local mode must all have the same port, which one machine cannot give them."""
    return Process(proxy_command(folder, {"proxyMode": "cluster", **conf}, jvm.LIGHT), folder)
