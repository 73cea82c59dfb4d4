"""The released version of txrocket, unpacked from this repository's history."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from interop.harness.kinds import Role, Txrocket

COMMIT = "c07d5ae210406a7013d193f3d1b50e543ee68121"

_ROOT = Path(__file__).resolve().parents[2]
SOURCE = _ROOT / "build" / f"release-{COMMIT[:7]}"

# twistd, after a line that tells a test whose code the process has imported.
_TWISTD = (
    "import txrocket; print('Running the code in', *txrocket.__path__, flush=True);"
    "from twisted.scripts.twistd import run; run()"
)


@dataclass(frozen=True)
class Released(Txrocket):
    """Runs on this environment's dependencies, with the Python loops. Needs `unpack` first."""

    name: ClassVar[str] = "released"

    def command(self, role: Role, conf: Path) -> list[str]:
        python = ["env", f"PYTHONPATH={SOURCE}", "TXROCKET_PURE_PYTHON=1", sys.executable]
        return [*python, "-c", _TWISTD, "-n", "--pidfile=", f"rocket-{role}", "-c", str(conf)]


def why_unavailable() -> str | None:
    if not shutil.which("git"):
        return "git is not installed"
    if subprocess.run(_git("cat-file", "-e", COMMIT), capture_output=True).returncode:
        return f"commit {COMMIT[:7]} is not here, as in a shallow clone or an sdist"
    return None


def unpack() -> None:
    """Into `SOURCE`, which appears whole or not at all."""
    if SOURCE.exists():
        return
    SOURCE.parent.mkdir(exist_ok=True)
    archive = subprocess.check_output(_git("archive", COMMIT, "txrocket", "twisted"))
    with tempfile.TemporaryDirectory(dir=SOURCE.parent) as scratch:
        (draft := Path(scratch, "source")).mkdir()
        subprocess.run(["tar", "-x", "-C", draft], input=archive, check=True)
        try:
            draft.rename(SOURCE)
        except OSError:
            if not SOURCE.exists():  # else a parallel run was first
                raise


def _git(*arguments: str) -> list[str]:
    return ["git", "-C", str(_ROOT), *arguments]
