"""The program in `interop/go`, which runs Apache's Go client: building it and calling it."""

import functools
import json
import subprocess
from pathlib import Path
from typing import Any

from interop.harness.process import Process

PROJECT = Path(__file__).resolve().parents[1] / "go"


class GoClient(Process):
    def __init__(self, namesrv_address: str, folder: Path) -> None:
        # The client keeps its files under HOME.
        command = ["env", f"HOME={folder}", str(_build()), namesrv_address]
        super().__init__(command, folder, piped=True)

    def run(self, action: str, **fields: object) -> Any:
        """`fields` are those of `command` in `main.go`."""
        self.write_line(json.dumps({"action": action, **fields}))
        reply = json.loads(self.read_line(timeout_s=60))
        if "error" in reply:
            raise RuntimeError(f"the Go client could not do {action!r}: {reply['error']}")
        return reply["result"]


@functools.cache
def _build() -> Path:
    program = PROJECT / "target" / "goclient"
    command = ["go", "build", "-buildvcs=false", "-o", str(program), "."]
    result = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=900)
    if result.returncode != 0:
        raise RuntimeError(f"Go could not build {PROJECT}:\n{result.stdout}{result.stderr}")
    return program
