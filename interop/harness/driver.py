"""A long-lived JVM whose objects Python opens and calls. `Driver.java` is the other end."""

import base64
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from interop.harness import jvm
from interop.harness.calls import ObjectHost, RemoteObject
from interop.harness.messages import Message, Received

MAIN_CLASS = "txrocket.interop.Driver"
CLIENT_VERSIONS = ("4.9.7", "4.7.1", "5.3.3")
# The version whose Maven module also holds the admin tools and the benchmark loads.
TOOLS_VERSION = "4.9.7"

# The defaults are 20 s, and 1 s between two rebalances of a 5.x client.
_SHORT_INTERVALS = (
    "-Drocketmq.client.rebalance.waitInterval=500",
    "-Drocketmq.client.rebalance.lockInterval=500",
    "-Drocketmq.client.rebalance.minInterval=100",
)


class JavaError(Exception):
    """A Java exception. `code` is the response code that it carries, if any."""

    def __init__(self, text: str, code: int | None) -> None:
        super().__init__(text)
        self.code = code


JavaObject = RemoteObject


class Driver(ObjectHost):
    """Opens the classes of the package `txrocket.interop`."""

    def __init__(
        self, version: str, folder: Path, jvm_options: Sequence[str], call_timeout_s: float
    ) -> None:
        self.version = version
        options = [*_SHORT_INTERVALS, *jvm_options]  # Of two values, the later one counts.
        command = jvm.java_command(f"client-{version}", MAIN_CLASS, folder, options)
        super().__init__(command, folder, call_timeout_s)

    def _encode(self, value: object) -> object:
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        if isinstance(value, Message):
            return dataclasses.asdict(value)
        raise TypeError(f"cannot pass {value!r} to Java")

    def _decode(self, fields: dict[str, Any]) -> object:
        if received := fields.get("$received"):
            return Received(**{**received, "body": base64.b64decode(received["body"])})
        return fields

    def _error(self, reply: dict[str, Any]) -> Exception:
        return JavaError(reply["error"], reply.get("code"))
