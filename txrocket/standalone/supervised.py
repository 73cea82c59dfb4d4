"""A development broker in a process of its own, which is started again if it dies.

The child reads its settings and then orders, a line each, and answers each with a line. An order
is a topic to provide, or asks for its status. It stops when its input ends, so that it cannot
outlive its parent.
"""

import json
import pickle
import sys
from collections import deque
from pathlib import Path
from typing import Any, Final, cast

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.logger import Logger
from twisted.python.failure import Failure

from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.timing import Alarm, within
from txrocket.wire import fastjson
from txrocket.wire.replica_status import ReplicaStatus

_log = Logger()

COMMAND: Final = "supervised-broker"
STATUS_ORDER: Final = "?"  # which is no topic's name
FIRST_RESTART_S: Final = 0.25
LAST_RESTART_S: Final = 30
_PATIENCE_S: Final = 2


class SupervisedBroker:
    def __init__(
        self,
        reactor: Any,
        config: BrokerConfig,
        advertised_port: int | None,
        elections: Path | None = None,
    ) -> None:
        self._reactor = reactor
        self.config = config
        self._advertised_port = advertised_port
        self._fixed_host = config.advertised_host
        self._restart_s = FIRST_RESTART_S
        self._restarter = Alarm(reactor, self._restart)
        self._is_wanted = False
        self._elections = elections
        self.is_serving = False  # as of its last `status`

    async def start(self) -> None:
        """Return once it is registered. `config` then holds what was chosen."""
        answer = json.loads(await self._spawn() or "{}")
        if "port" not in answer:
            await self._child.ended
            raise StartError(answer.get("error", f"{self.config.name} ended as it started"))
        self.config.port, self.config.advertised_host = answer["port"], answer["host"]
        self.config.grpc_port = answer["grpc_port"]
        self._is_wanted = True
        self._log_pid()

    @property
    def pid(self) -> int | None:
        transport: Any = self._child.transport
        return cast(int | None, transport.pid)

    def _log_pid(self) -> None:
        _log.info(
            "{config.name} at {config.address} is process {pid}", config=self.config, pid=self.pid
        )

    def _spawn(self) -> Deferred[bytes | None]:
        self._child, self._started_s = _Child(), self._reactor.seconds()
        self._child.ended.addCallback(self._ended)
        SYSTEM.spawn(self._reactor, self._child, [sys.executable, "-m", "txrocket", COMMAND])
        settings = self.config, self._fixed_host, self._advertised_port, self._elections
        return self._child.ask(pickle.dumps(settings).hex())

    def _ended(self, how: str) -> None:
        if self._is_wanted:
            if self._reactor.seconds() - self._started_s > LAST_RESTART_S:
                self._restart_s = FIRST_RESTART_S
            _log.error(
                "{name} ended {how}, and starts again in {delay_s:g} s",
                name=self.config.name,
                how=how,
                delay_s=self._restart_s,
            )
            self._restarter.set(self._restart_s)
            self._restart_s = min(self._restart_s * 2, LAST_RESTART_S)

    def _restart(self) -> None:
        def report(line: bytes | None) -> None:
            if error := json.loads(line or "{}").get("error"):
                _log.error("{name}: {error}", name=self.config.name, error=error)
            elif line:
                self._log_pid()

        self._spawn().addCallback(report)

    async def provide_topic(self, topic: str) -> None:
        await within(self._reactor, _PATIENCE_S, self._child.ask(topic))

    async def status(self) -> ReplicaStatus | None:
        """None if it is down, or slow to say."""
        line = await within(self._reactor, _PATIENCE_S, self._child.ask(STATUS_ORDER))
        status = fastjson.decode(line, ReplicaStatus) if line else None
        self.is_serving = status is not None and status.is_serving
        return status

    async def stop(self) -> None:
        self._is_wanted = False
        self._restarter.clear()
        self._child.end_input()
        await self._child.ended


class _Child(ProcessProtocol):
    def __init__(self) -> None:
        self._asked: deque[Deferred[bytes | None]] = deque()
        self._partial = b""
        self.ended: Deferred[Any] = Deferred()

    def ask(self, line: str) -> Deferred[bytes | None]:
        """Fire with its answer, or with None if it ends first."""
        answered: Deferred[bytes | None] = Deferred()
        if self.ended.called or self.transport is None:
            answered.callback(None)
        else:
            self._asked.append(answered)
            self.transport.write(line.encode() + b"\n")
        return answered

    def end_input(self) -> None:
        if self.transport and not self.ended.called:
            self.transport.closeStdin()

    def outReceived(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            self._answer(line)

    def errReceived(self, data: bytes) -> None:
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()

    def _answer(self, line: bytes | None) -> None:
        if self._asked and not (answered := self._asked.popleft()).called:
            answered.callback(line)

    def processEnded(self, reason: Failure) -> None:
        end: Any = reason.value
        self.ended.callback(
            f"by signal {end.signal}" if end.signal else f"with status {end.exitCode}"
        )
        while self._asked:
            self._answer(None)
