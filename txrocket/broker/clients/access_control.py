"""A broker's access control, if it has any, and the account with which it signs."""

from typing import TYPE_CHECKING

from txrocket._errors import StartError
from txrocket.access.guard import Guard
from txrocket.broker.config import BrokerConfig
from txrocket.broker.publishing.transactions import Transactions
from txrocket.broker.registrar import Registrar
from txrocket.broker.rights import Rights
from txrocket.remoting.dispatch import Dispatcher, Handlers
from txrocket.runtime.machine import Machine
from txrocket.store.lookup import Lookup
from txrocket.wire.errors import quoted
from txrocket.wire.signing import sign

if TYPE_CHECKING:
    from txrocket.access.files import AclFiles


class Gate:
    """Creating one reads the ACL files, and may raise StartError."""

    def __init__(self, machine: Machine, config: BrokerConfig) -> None:
        self._config = config
        self._files: AclFiles | None = None
        self.rights: Rights | None = None
        if config.acl_enabled or config.access_key:
            from txrocket.access import files  # late, as YAML costs a start 20 ms

            self._files = files.AclFiles(machine, config.acl_home)
            if config.access_key and not self._files.credentials(config.access_key):
                key = quoted(config.access_key)
                raise StartError(f"brokerAccessKey is {key}, but no ACL file has that account")

    def fit(
        self, handlers: Handlers, lookup: Lookup, registrar: Registrar, transactions: Transactions
    ) -> None:
        config = self._config
        if files := self._files:
            registrar.sign = lambda command: sign(command, files.credentials(config.access_key))
        if files and config.acl_enabled:
            from txrocket.broker.frontends.remoting.admin.acl import AclAdmin

            AclAdmin(config, files).serve(handlers)
            self.rights = Rights(config, lookup, files)
            transactions.may_be_asked = self.rights.may_send_to

    def guarded(self, handlers: Handlers) -> Dispatcher:
        if self._files and self.rights:
            return Guard(self._files, self.rights.checks, handlers)
        return handlers

    def may_replicate(self, ip: str) -> bool:
        """That port has no signatures, and gives out every message."""
        allowed = self._config.ha_allowed
        if self._files and self.rights:
            return ip in allowed or ip in self._files.rules.trusted_addresses
        return ip in allowed or not allowed

    def start(self) -> None:
        if self._files:
            self._files.reloader.start()

    async def stop(self) -> None:
        if self._files:
            await self._files.stop()
