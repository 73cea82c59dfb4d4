"""The example suites in Java and Go, which start `txrocket up` themselves."""

import os
import re
import shutil
import subprocess

import pytest

from interop.harness import go, jvm
from interop.harness.kinds import SCRIPTS
from interop.harness.process import clean_environment

pytestmark = pytest.mark.txrocket_only("Apache has no control API")


def run(command, folder):
    environment = clean_environment() | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    ran = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_junit(tmp_path):
    launcher = "org.junit.platform.console.ConsoleLauncher"
    java = jvm.java_command("junit-example", launcher, tmp_path, jvm.LIGHT)
    output = run([*java, "execute", "--select-class", "example.OrdersTest"], tmp_path)
    assert re.search(r"\b2 tests successful", output)


@pytest.mark.skipif(not (shutil.which("go") or os.environ.get("CI")), reason="Go is not installed")
def test_go(tmp_path):
    program = tmp_path / "example.test"
    run(["go", "test", "-buildvcs=false", "-c", "-o", program, "./example"], go.PROJECT)
    output = run(["env", f"HOME={tmp_path}", program, "-test.v"], tmp_path)
    assert "--- PASS: TestAReminderComesAfterTwoHours" in output
