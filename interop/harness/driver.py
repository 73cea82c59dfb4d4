"""A long-lived JVM whose objects Python opens and calls. `Driver.java` is the other end."""

import base64
import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from interop.harness import jvm
from interop.harness.messages import Message, Received
from interop.harness.process import Process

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


class JavaObject:
    """Stands for an object in a driver: each attribute is the Java method of that name."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)


class Driver(Process):
    def __init__(
        self, version: str, folder: Path, jvm_options: Sequence[str], call_timeout_s: float
    ) -> None:
        self.version = version
        self._call_timeout_s = call_timeout_s
        self._ids = itertools.count()
        options = [*_SHORT_INTERVALS, *jvm_options]  # Of two values, the later one counts.
        command = jvm.java_command(f"client-{version}", "txrocket.interop.Driver", folder, options)
        super().__init__(command, folder, piped=True)

    def open(self, class_name: str, *arguments: object) -> JavaObject:
        """Construct a class of the package `txrocket.interop`. The caller must `close()` it."""
        name = f"{class_name}-{next(self._ids)}"
        self._exchange(open=class_name, object=name, arguments=arguments)
        return JavaObject(
            lambda method, *values: self._exchange(call=method, object=name, arguments=values)
        )

    def _exchange(self, **command: object) -> Any:
        command_id = next(self._ids)
        self.write_line(json.dumps({"id": command_id, **command}, default=_encode))
        while True:
            reply = json.loads(self.read_line(self._call_timeout_s), object_hook=_decode)
            if reply["id"] == command_id:  # Others are late replies to calls that timed out.
                break
        if "error" in reply:
            raise JavaError(reply["error"], reply.get("code"))
        return reply.get("result")


def _encode(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Message):
        return dataclasses.asdict(value)
    raise TypeError(f"cannot pass {value!r} to Java")


def _decode(fields: dict[str, Any]) -> object:
    if received := fields.get("$received"):
        return Received(**{**received, "body": base64.b64decode(received["body"])})
    return fields
