"""The quick part of `make platforms`: this folder's tests, with Linux's own calls taken away."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins disguise Linux")


def python_like(system, *arguments):
    environment = os.environ | {"STAND_IN": system, "PYTHONPATH": str(HERE / "stand_ins")}
    ran = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.mark.parametrize(
    ("system", "name", "more"),
    [("macos", "MacOs", [HERE / "macos_checks.py"]), ("windows", "Windows", [])],
    ids=["macos", "windows"],
)
def test_all_holds_under_a_stand_in(system, name, more):
    chosen = "from txrocket.runtime.platforms import SYSTEM; print(type(SYSTEM).__name__)"
    assert python_like(system, "-c", chosen).strip() == name
    quick = "-x", "-k", "not replicas", HERE / "test_any_system.py", *more
    assert " passed" in python_like(system, "-m", "pytest", *quick)
