"""Finding the programs that only some tests need."""

import os
import shutil
from pathlib import Path

import pytest

_UNPACKED = Path(__file__).parents[2] / "build/tools/usr"  # by .ci/run


def program(name):
    """Its path. Without it a test is skipped, or fails if CI is set."""
    folders = [os.environ.get("PATH", ""), _UNPACKED / "bin", _UNPACKED / "sbin", "/usr/sbin"]
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
