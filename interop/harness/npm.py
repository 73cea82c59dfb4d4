"""The npm project in `interop/node`, which is installed when its lock file has changed."""

import fcntl
import functools
import shutil
import subprocess
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1] / "node"


def missing_tools() -> list[str]:
    return [tool for tool in ("node", "npm") if shutil.which(tool) is None]


@functools.cache
def install() -> None:
    stamp = PROJECT / "node_modules" / ".installed-from"
    with (PROJECT / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two workers may start side by side.
        wanted = (PROJECT / "package-lock.json").read_text()
        if stamp.exists() and stamp.read_text() == wanted:
            return
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        result = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=600)
        if result.returncode != 0:
            raise RuntimeError(f"npm could not install {PROJECT}:\n{result.stdout}{result.stderr}")
        stamp.write_text(wanted)
