"""Development servers with faults, a movable clock and views around them, on any reactor."""

import copy
import itertools
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from twisted.internet.defer import DeferredLock

from txrocket._errors import InvalidArgument
from txrocket.broker.broker import Broker
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Dispatcher
from txrocket.runtime.aging import Aging
from txrocket.runtime.disk import IDisk
from txrocket.runtime.machine import Machine
from txrocket.standalone import ServerHooks, Standalone
from txrocket.standalone.local import LocalBroker
from txrocket.testing._clock import BrokerClock
from txrocket.testing._failovers import Failovers
from txrocket.testing._grpc_tap import GrpcTap
from txrocket.testing._journal import Journal, Narrowing, Request
from txrocket.testing._rules import NAMESRV, OUTAGES, Rule, Rules
from txrocket.testing._tap import Tap
from txrocket.testing._views import Views
from txrocket.testing._wires import Wires

MAX_ADVANCE_S: Final = 10 * 366 * 86_400
MAX_RULES: Final = 1000


class Stage(ServerHooks):
    def __init__(
        self,
        reactor: Any,
        namesrv: NameServerConfig,
        brokers: Sequence[BrokerConfig],
        advertised_port: int | None = None,
        disk: IDisk | None = None,
    ) -> None:
        self._reactor = reactor
        self._namesrv_config = namesrv
        self._broker_configs = brokers
        self._advertised_port = advertised_port
        self._disk = disk
        self._rule_ids = itertools.count(1)
        self._turns = DeferredLock()  # for changes that take more than one turn of the reactor
        self.broker_names = list(dict.fromkeys(config.name for config in brokers))

    def machine(self, reactor: Any, broker: str | None) -> Machine:
        return Machine.real(reactor, self._disk, self._agings.get(broker))

    def front(self, broker: str | None, handlers: Dispatcher) -> Dispatcher:
        name = broker or NAMESRV
        tap = Tap(self._reactor, name, handlers, self.rules, self._journal, self._is_members)
        self._taps.append(tap)
        return tap

    def grpc_front(self, broker: str) -> GrpcTap:
        self._taps.append(tap := GrpcTap(self._reactor, broker, self.rules, self._journal))
        return tap

    def member_reactor(self, reactor: Any) -> Any:
        self._wires.append(Wires(reactor))
        return self._wires[-1]

    def _is_members(self, connection: Connection) -> bool:
        port = int(connection.peer.rpartition(":")[2])
        return any(wires.has_dialled_from(port) for wires in self._wires)

    async def start(self) -> None:
        self.rules = Rules()
        self._journal = Journal()
        self._taps: list[Tap | GrpcTap] = []
        self._wires: list[Wires] = []
        self._agings: dict[str | None, Aging] = {name: Aging() for name in self.broker_names}
        # Copies, as servers write what they choose into their settings.
        namesrv, configs = copy.deepcopy((self._namesrv_config, self._broker_configs))
        self.servers = Standalone(self._reactor, namesrv, configs, self._advertised_port, self)
        await self.servers.start()
        self._namesrv_config.port = namesrv.port
        for wanted, config in zip(self._broker_configs, configs, strict=True):
            wanted.port, wanted.grpc_port = config.port, config.grpc_port
        self._lone = {
            b.config.name: b.server.broker
            for b in self.servers.brokers
            if isinstance(b, LocalBroker)
        }
        self._sets = {each.name: Failovers(each) for each in self.servers.sets}
        self._clocks = {
            name: BrokerClock(self._reactor, self._agings[name], self._journal)
            for name in self.broker_names
        }
        self.views = Views(self._reactor, self._foremost, self._journal)

    def _foremost(self) -> dict[str, Broker]:
        """One broker of each name."""
        return {
            name: self._lone.get(name) or self._sets[name].foremost for name in self.broker_names
        }

    async def stop(self) -> None:
        async with self._turns:
            await self._stop()

    async def _stop(self) -> None:
        self.rules.clear()
        self.disconnect(None)  # which also ends the requests that are being held up
        await self.servers.stop()
        for each in self._sets.values():
            await each.ended()

    async def reset(self, data: Path) -> None:
        """Start anew at the same addresses, with `data` emptied."""
        async with self._turns:
            await self._stop()
            for folder in data.iterdir():
                shutil.rmtree(folder)
            await self.start()

    def add(self, rule: Rule) -> Rule:
        rule.check(self.broker_names)
        if len(self.rules) >= MAX_RULES:
            raise InvalidArgument(f"at most {MAX_RULES} faults can be in force")
        rule.id, rule.hits = next(self._rule_ids), 0
        self.rules.append(rule)
        for tap in self._taps:
            tap.enforce_outages()
        return rule

    async def clear(self, rule_id: int | None = None) -> None:
        """One rule or all. Returns once the servers that come back can be found."""
        ended = [rule for rule in self.rules if rule_id in (None, rule.id)]
        self.rules[:] = [rule for rule in self.rules if rule not in ended]
        if any(rule.action in OUTAGES for rule in ended):
            members = [broker for each in self._sets.values() for broker in each.brokers]
            for broker in (*self._lone.values(), *members):
                await broker.registrar.register_now()

    def disconnect(self, broker: str | None) -> None:
        Narrowing(broker=broker).check(self.broker_names)
        for tap in self._taps:
            if broker in (None, tap.server):
                tap.disconnect_clients()

    async def advance(self, seconds: float) -> None:
        if not 0 <= seconds <= MAX_ADVANCE_S:
            raise InvalidArgument("the clock moves only forward, and at most ten years at once")
        async with self._turns:
            for each in self._sets.values():
                await each.master()
            for name, broker in self._foremost().items():
                await self._clocks[name].advance(broker, math.ceil(seconds * 1000))

    async def kill_master(self, broker: str | None) -> str | None:
        async with self._turns:
            config = await self._set(broker).kill_master()
            return self.servers.address_of(config) if config else None

    async def revive(self, broker: str | None) -> None:
        async with self._turns:
            await self._set(broker).revive()

    async def switch_over(self, broker: str | None) -> str:
        async with self._turns:
            return self.servers.address_of(await self._set(broker).switch_over())

    def _set(self, broker: str | None) -> Failovers:
        Narrowing(broker=broker).check(self.broker_names)
        if not self._sets:
            raise InvalidArgument("this cluster has no replicas; start it with two or more")
        if broker is None and len(self._sets) > 1:
            raise InvalidArgument(f"say which broker: {', '.join(self.broker_names)}")
        return self._sets[broker or self.broker_names[0]]

    def requests(self, narrowing: Narrowing) -> list[Request]:
        narrowing.check(self.broker_names)
        return list(filter(narrowing.covers, self._journal))
