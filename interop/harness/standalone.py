"""`txrocket up` as a subprocess."""

import re
from pathlib import Path

from interop.harness.kinds import Txrocket
from interop.harness.process import Process

_READY = re.compile(r"txrocket ready namesrv=(\S+) broker=(\S+) (?:console=(\S+))?")


class Standalone(Process):
    namesrv_address: str
    broker_address: str
    console_url: str | None

    def __init__(self, kind: Txrocket, folder: Path) -> None:
        self.kind = kind
        options = ["--data", str(folder / "data"), "--port", "0", "--broker-port", "0"]
        super().__init__([str(kind.scripts / "txrocket"), "up", *options], folder, piped=True)

    def start(self) -> None:
        """Start, and wait for the line that gives the addresses."""
        super().start()
        line = self.read_line(timeout_s=60)
        if not (ready := _READY.match(line)):
            raise RuntimeError(f"expected the ready line from txrocket up, not {line!r}")
        self.namesrv_address, self.broker_address, self.console_url = ready.groups()
