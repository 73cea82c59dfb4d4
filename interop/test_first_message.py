"""The README's first message from Java, by the README's own commands."""

import re
import shutil
import subprocess
from pathlib import Path

from interop.harness.clients import Clients, receive
from interop.harness.messages import bodies
from interop.harness.process import clean_environment

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"


def test_the_java_example(tools, namesrv, broker, tmp_path):
    (commands,) = re.findall(r"```sh\n(cd examples/java.*?)```", README.read_text(), re.DOTALL)
    shutil.copytree(ROOT / "examples" / "java", tmp_path / "examples" / "java")
    broker.create_topic("Greetings")
    environment = clean_environment() | {
        "NAMESRV_ADDR": namesrv.address,
        "JDK_JAVA_OPTIONS": f"-Drocketmq.client.logRoot={tmp_path}",
    }
    ran = subprocess.run(
        ["sh", "-ec", commands],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "SEND_OK" in ran.stdout, ran.stdout + ran.stderr
    with Clients(tools, namesrv.address) as java:
        arrived = receive(java.consumer("PullConsumer", "Greetings"), 1)
    assert bodies(arrived) == [b"hello from Java"]
