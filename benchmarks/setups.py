"""The brokers that are compared, and the ways in which they are set up for a load."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from interop.harness.kinds import Apache, Kind, Txrocket
from interop.harness.lab import Lab
from interop.harness.servers import Broker
from interop.harness.waiting import wait_until
from tests.support.acl import ADMIN, write_rules
from tests.support.etcd import Etcd
from tests.support.live import replica_status
from txrocket import Credentials


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    kind: Kind
    remark: str = ""  # what sets its rows apart
    members: int = 0  # of the elected set that it runs in place of a pair


APACHE = Contender("apache", Apache(broker_jvm_options=("-Xms2g", "-Xmx2g", "-XX:+UseG1GC")))
OURS = Contender("txrocket", Txrocket())
PURE = Contender("pure", Txrocket(is_pure=True), "without the extension")
SET_OF_2 = Contender("set-of-2", Txrocket(), "to an elected set of 2", members=2)
SET_OF_3 = Contender("set-of-3", Txrocket(), "to an elected set of 3", members=3)
CONTENDERS = {each.name: each for each in (APACHE, OURS, PURE, SET_OF_2, SET_OF_3)}


@dataclass(frozen=True)
class Setup:
    flush: str = "ASYNC_FLUSH"
    has_slave: bool = False
    has_acl: bool = False
    has_tls: bool = False

    @property
    def credentials(self) -> Credentials | None:
        return ADMIN if self.has_acl else None

    @property
    def client_settings(self) -> dict[str, object]:
        signing = {"accessKey": ADMIN.access_key, "secretKey": ADMIN.secret_key}
        return {"useTLS": self.has_tls, **(signing if self.has_acl else {})}

    def start(self, lab: Lab, contender: Contender) -> Broker:
        """Returns the master."""
        kind = contender.kind
        conf = {
            "flushDiskType": self.flush,
            "aclEnable": self.has_acl,
            "enablePropertyFilter": True,
        }
        if contender.members:
            return _start_set(lab, contender, conf)
        namesrv, role = lab.namesrv(kind), "SYNC_MASTER" if self.has_slave else "ASYNC_MASTER"
        broker = lab.broker(kind, namesrv, start=False, brokerRole=role, **conf)
        write_rules(broker.folder)
        broker.start()
        if self.has_slave:
            lab.broker(kind, namesrv, brokerRole="SLAVE", brokerId=1, **conf)
        return broker


def _start_set(lab: Lab, contender: Contender, conf: dict[str, object]) -> Broker:
    def whole_master(member: Broker) -> bool:
        status = replica_status(member.address)
        in_sync = sum(each.is_in_sync for each in status.members)
        return status.is_serving and in_sync == contender.members

    folder = Path(lab.enter_context(tempfile.TemporaryDirectory()))
    etcd, namesrv = lab.enter_context(Etcd(folder)).start(), lab.namesrv(contender.kind)
    conf = conf | {"etcdEndpoints": etcd.endpoints, "minInSyncReplicas": 2}
    members = [
        lab.broker(contender.kind, namesrv, start=False, **conf) for _ in range(contender.members)
    ]
    for member in members:
        member.launch()
        lab.callback(member.kill)  # a stop would wait for producers to go
    for member in members:
        member.wait_until_ready()
    wait_until(lambda: any(map(whole_master, members)), "a master with all members in sync")
    return next(filter(whole_master, members))


PLAIN = Setup()
