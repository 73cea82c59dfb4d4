"""A whole broker, short of its front ends and their sockets."""

from typing import Any

from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.electors.elector import IElector
from txrocket.broker.replication.roles import Roles
from txrocket.broker.replication.static_roles import StaticRoles
from txrocket.broker.term import Term
from txrocket.runtime.machine import Machine


class Broker:
    """A permanent `core`, the `roles` that give it one term after another, and a `registrar`.

    Front ends call the core's services and those of the current term. `network` is the reactor
    through which it dials name servers and its master. An `elector` takes the place of etcd.
    Creating one opens its store, which blocks and may raise StartError.
    """

    def __init__(
        self, machine: Machine, config: BrokerConfig, network: Any, elector: IElector | None = None
    ) -> None:
        self.network = network
        self.core = core = Core(machine, config, self.current_term)
        try:
            self.registrar = Registrar(network, config, core.topics, core.access)
            self.roles = _roles(core, self.registrar, network, elector)
        except BaseException as error:
            core.store.abandon()
            if isinstance(error, OSError):
                raise StartError(f"cannot open the store {config.root}: {error}") from None
            raise

    def current_term(self) -> Term:
        return self.roles.term

    def start(self) -> None:
        self.core.start()
        self.roles.start()
        self.registrar.start()

    def follow_config(self) -> None:
        """After the settings have changed."""
        self.core.topics.follow_config()
        self.registrar.register_now()
        self.core.store.retention.run()

    async def stop(self) -> None:
        """For when no more requests come in. Those that wait for the disk still get answers."""
        await self.roles.stop()
        await self.core.stop()


def _roles(core: Core, registrar: Registrar, network: Any, elector: IElector | None) -> Roles:
    if elector is None and not core.config.etcd_endpoints:
        return StaticRoles(core, registrar, network)
    # Late, as most starts need neither these nor an HTTP client.
    from txrocket.broker.replication.elected.replica_set import ReplicaSet

    if elector is None:
        from txrocket.broker.replication.electors.etcd import EtcdElector

        elector = EtcdElector(network, core.config)
    return ReplicaSet(core, registrar, network, elector)
