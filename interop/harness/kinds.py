"""The two makes of server, and the command that starts each."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from interop.harness import jvm, own_network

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
        if self.is_5 and not own_network.is_here():
            raise RuntimeError("Apache 5 listens on every interface; see harness/own_network.py")
        main_class = f"org.apache.rocketmq.{role}.{role.capitalize()}Startup"
        options = self.broker_jvm_options if role == "broker" else jvm.LIGHT
        # These are system properties to Apache.
        tls = [f"-D{line}" for line in conf.read_text().splitlines() if line.startswith("tls.")]
        java = jvm.java_command(f"apache-{self.version}", main_class, conf.parent, [*options, *tls])
        return [*java, "-c", str(conf)]


Kind = Txrocket | Apache
