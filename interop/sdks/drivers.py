"""The process that runs each SDK. All three have these classes, with the SDK's default settings.

SdkProducer(access, topics)
    send(draft), recall(topic, handle), begin(draft), commit(id), rollback(id).
    Its checker answers with the message's property "verdict", and take() lists what it was asked.
SdkSimpleConsumer(access, subscription, poll_s)
    receive(most, invisible_s), ack(id), hide(id, invisible_s).
SdkPushConsumer(access, subscription)
    Fails a message as often as its property "failures" says, and take() lists each delivery.

close() returns at once, as a consumer may wait 20 s for its polls to end.
"""

import base64
import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from interop.harness import jvm, npm
from interop.harness.calls import ObjectHost
from interop.harness.driver import MAIN_CLASS
from interop.sdks.messages import Draft, View

LANGUAGES = ("java", "python", "node")


class SdkError(Exception):
    """What an SDK has raised, as text."""


class SdkDriver(ObjectHost):
    def __init__(
        self,
        language: str,
        folder: Path,
        jvm_options: Sequence[str] = jvm.LIGHT,
        call_timeout_s: float = 90,
    ) -> None:
        self.language = language
        # The SDKs log under HOME, and gRPC would use a proxy that the environment names.
        bare = ["env", "-i", f"HOME={folder}", f"PATH={os.environ['PATH']}"]
        super().__init__([*bare, *_command(language, folder, jvm_options)], folder, call_timeout_s)

    def sdk_log(self) -> str:
        """What the SDK has written to its own log files."""
        return "".join(
            path.read_text(errors="replace") for path in self.folder.glob("logs/*/*.log")
        )

    def _encode(self, value: object) -> object:
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        if isinstance(value, frozenset):
            return sorted(value)
        if isinstance(value, Draft):
            return dataclasses.asdict(value)
        raise TypeError(f"cannot pass {value!r} to an SDK")

    def _decode(self, fields: dict[str, Any]) -> object:
        if view := fields.get("$view"):
            return View(
                **{**view, "body": base64.b64decode(view["body"]), "keys": frozenset(view["keys"])}
            )
        return fields

    def _error(self, reply: dict[str, Any]) -> Exception:
        return SdkError(reply["error"])


def _command(language: str, folder: Path, jvm_options: Sequence[str]) -> list[str]:
    if language == "java":
        return jvm.java_command("sdk-5.2.2", MAIN_CLASS, folder, jvm_options)
    if language == "node":
        npm.install()
        return ["node", str(npm.PROJECT / "driver.js")]
    return [sys.executable, "-I", str(Path(__file__).with_name("python_driver.py"))]
