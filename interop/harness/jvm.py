"""Command lines for JVMs that keep to loopback and to a scratch folder."""

import shutil
import socket
from collections.abc import Sequence
from pathlib import Path

from interop.harness import maven
from interop.harness.ports import LOOPBACK

# Small and quick to start, at the cost of top speed.
LIGHT = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")

_OPENED_PACKAGES = ("java.lang", "java.nio", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc")


def java_command(module: str, main_class: str, home: Path, options: Sequence[str]) -> list[str]:
    """Prepare `home`, and return the command that runs `main_class` of a Maven module in it."""
    conf = home / "conf"
    conf.mkdir(parents=True, exist_ok=True)
    for program in ("namesrv", "broker", "tools"):
        shutil.copy(maven.PROJECT / "logback.xml", conf / f"logback_{program}.xml")
    # This file replaces DNS, so RocketMQ's default address server can never be reached.
    hosts = home / "hosts"
    hosts.write_text(f"{LOOPBACK} localhost {socket.gethostname()}\n")
    return [
        "java",
        *options,
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        f"-Duser.home={home}",
        f"-Drocketmq.home.dir={home}",
        f"-Djdk.net.hosts.file={hosts}",
        f"-Dlogback.configurationFile={conf / 'logback_tools.xml'}",
        "-classpath",
        maven.classpath(module),
        main_class,
    ]
