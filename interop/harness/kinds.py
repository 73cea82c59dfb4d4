"""The two makes of server, and the command that starts each."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from interop.harness import jvm, own_network
from interop.harness.ports import free_port

Role = Literal["namesrv", "broker"]

SCRIPTS = Path(sys.executable).parent


@dataclass(frozen=True)
class Txrocket:
    name: ClassVar[str] = "txrocket"
    scripts: Path = SCRIPTS
    is_pure: bool = False

    def command(self, role: Role, conf: Path) -> list[str]:
        twistd = [*["env", "TXROCKET_PURE_PYTHON=1"] * self.is_pure, str(self.scripts / "twistd")]
        return [*twistd, "-n", "--pidfile=", f"rocket-{role}", "-c", str(conf)]


@dataclass(frozen=True)
class Apache:
    name: ClassVar[str] = "apache"
    broker_jvm_options: Sequence[str] = jvm.LIGHT
    version: str = "4.9.7"

    @property
    def is_5(self) -> bool:
        return self.version.startswith("5.")

    def command(self, role: Role, conf: Path) -> list[str]:
        if self.is_5:
            _check_network()
        main_class = f"org.apache.rocketmq.{role}.{role.capitalize()}Startup"
        options = self.broker_jvm_options if role == "broker" else jvm.LIGHT
        # These are system properties to Apache.
        tls = [f"-D{line}" for line in conf.read_text().splitlines() if line.startswith("tls.")]
        java = jvm.java_command(f"apache-{self.version}", main_class, conf.parent, [*options, *tls])
        return [*java, "-c", str(conf)]


def proxy_command(home: Path, conf: Mapping[str, object], options: Sequence[str]) -> list[str]:
    """Apache's gRPC proxy, with `conf` as its JSON file."""
    _check_network()
    conf_file = home / "proxy.json"
    conf_file.write_text(json.dumps({"remotingListenPort": free_port(), **conf}))
    java = jvm.java_command("proxy-5.3.3", "org.apache.rocketmq.proxy.ProxyStartup", home, options)
    return [*java, "-pc", str(conf_file)]


@dataclass(frozen=True)
class ApacheWithProxy(Apache):
    """Its broker runs in the JVM of a proxy, which Apache calls local mode."""

    version: str = "5.3.3"
    proxy_conf: Mapping[str, object] = field(default_factory=dict)

    def command(self, role: Role, conf: Path) -> list[str]:
        if role == "namesrv":
            return super().command(role, conf)
        proxy_conf = {"proxyMode": "local", **self.proxy_conf}
        return [*proxy_command(conf.parent, proxy_conf, self.broker_jvm_options), "-bc", str(conf)]


def _check_network() -> None:
    if not own_network.is_here():
        raise RuntimeError("Apache 5 listens on every interface; see harness/own_network.py")


Kind = Txrocket | Apache
