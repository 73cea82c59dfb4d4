"""Opening and calling the objects of another process, one JSON line each way.

A command is {id, object, arguments} with either "open" (a class) or "call" (a method).
Its reply is {id, result} or {id, error}.
"""

import functools
import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from interop.harness.process import Process


class RemoteObject:
    """Stands for an object in a driver: each attribute is its method of that name."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)


class ObjectHost(Process, ABC):
    """Takes one call at a time, so only one thread at a time may use it."""

    def __init__(self, command: Sequence[str], folder: Path, call_timeout_s: float) -> None:
        self._call_timeout_s = call_timeout_s
        self._ids = itertools.count()
        super().__init__(command, folder, piped=True)

    def open(self, class_name: str, *arguments: object) -> RemoteObject:
        """Construct one of the driver's classes. The caller must `close()` it."""
        name = f"{class_name}-{next(self._ids)}"
        self._exchange(open=class_name, object=name, arguments=arguments)
        return RemoteObject(
            lambda method, *values: self._exchange(call=method, object=name, arguments=values)
        )

    def _exchange(self, **command: object) -> Any:
        command_id = next(self._ids)
        self.write_line(json.dumps({"id": command_id, **command}, default=self._encode))
        while True:
            reply = json.loads(self.read_line(self._call_timeout_s), object_hook=self._decode)
            if reply["id"] == command_id:  # Others are late replies to calls that timed out.
                break
        if "error" in reply:
            raise self._error(reply)
        return reply.get("result")

    @abstractmethod
    def _encode(self, value: object) -> object: ...

    @abstractmethod
    def _decode(self, fields: dict[str, Any]) -> object: ...

    @abstractmethod
    def _error(self, reply: dict[str, Any]) -> Exception: ...
