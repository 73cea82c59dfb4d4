"""A broker's ACL files, if it has any, and the account with which it signs its own requests."""

from typing import TYPE_CHECKING

from txrocket._errors import StartError
from txrocket._values import Credentials
from txrocket.access.accounts import PUB
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.runtime.machine import Machine
from txrocket.wire.errors import quoted

if TYPE_CHECKING:
    from txrocket.access.files import AclFiles


class AccessControl:
    """Creating one reads the ACL files, and may raise StartError."""

    def __init__(self, machine: Machine, config: BrokerConfig) -> None:
        self._config = config
        self._files: AclFiles | None = None
        if config.acl_enabled or config.access_key:
            from txrocket.access import files  # late, as YAML costs a start 20 ms

            self._files = files.AclFiles(machine, config.acl_home)
            if config.access_key and not self.own_credentials():
                key = quoted(config.access_key)
                raise StartError(f"brokerAccessKey is {key}, but no ACL file has that account")
        # The files by which clients are let in. None lets in all.
        self.enforced = self._files if config.acl_enabled else None

    def own_credentials(self) -> Credentials | None:
        return self._files.credentials(self._config.access_key) if self._files else None

    def may_still_send(self, session: ClientSession, topic: str) -> bool:
        """By the rules as they are now, which may have changed since the session began."""
        if self.enforced is None:
            return True
        rules, ip = self.enforced.rules, session.channel.ip
        if ip in rules.trusted_addresses:
            return True
        account = rules.accounts.get(session.account.key) if session.account else None
        return account is not None and (ip in account.trusted_addresses or account.may(topic, PUB))

    def may_replicate(self, ip: str) -> bool:
        """That port has no signatures, and gives out every message."""
        allowed = self._config.ha_allowed
        if self.enforced:
            return ip in allowed or ip in self.enforced.rules.trusted_addresses
        return ip in allowed or not allowed

    def may_follow(self, ip: str) -> bool:
        """For a log stream, whose requests are signed as any other."""
        return not self._config.ha_allowed or self.may_replicate(ip)

    def start(self) -> None:
        if self._files:
            self._files.reloader.start()

    async def stop(self) -> None:
        if self._files:
            await self._files.stop()
