"""The ways in which a broker is set up for a load."""

from dataclasses import dataclass

from interop.harness.kinds import Kind
from interop.harness.lab import Lab
from interop.harness.servers import Broker
from tests.support.acl import ADMIN, write_rules
from txrocket import Credentials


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

    def start(self, lab: Lab, kind: Kind) -> Broker:
        namesrv, role = lab.namesrv(kind), "SYNC_MASTER" if self.has_slave else "ASYNC_MASTER"
        conf = {"flushDiskType": self.flush, "aclEnable": self.has_acl}
        broker = lab.broker(kind, namesrv, start=False, brokerRole=role, **conf)
        write_rules(broker.folder)
        broker.start()
        if self.has_slave:
            lab.broker(kind, namesrv, brokerRole="SLAVE", brokerId=1, **conf)
        return broker


PLAIN = Setup()
