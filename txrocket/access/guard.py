"""Stands in front of a server's handlers, and lets through only senders that it knows."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Final, NamedTuple

from twisted.logger import Logger

from txrocket.access.accounts import AccessDenied, Account, Rules
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import RunDispatcher, answer, error_response
from txrocket.wire.frames import Command
from txrocket.wire.plain_sends import Vouch
from txrocket.wire.requests import Request
from txrocket.wire.signing import is_signed_with, voucher

if TYPE_CHECKING:
    from txrocket.access.files import AclFiles

_log = Logger()

_TRUSTED: Final = Account("a trusted address", is_admin=True).unlimited()


def find_account(
    rules: Rules, ip: str, key: str | None, is_signed_with: Callable[[str], bool]
) -> Account:
    """`is_signed_with` tests a secret."""
    if ip in rules.trusted_addresses:
        return _TRUSTED
    if key is None:
        raise AccessDenied("this server needs an access key and a secret; give the client some")
    account = rules.accounts.get(key)
    if account and ip in account.trusted_addresses:
        return account.unlimited()
    # Checked even for an unknown key, and answered alike, so that keys cannot be probed for.
    if not is_signed_with(account.secret if account else "") or account is None:
        raise AccessDenied("the access key is unknown, or the signature is wrong")
    return account


def identify(rules: Rules, ip: str, command: Command) -> Account:
    key = command.fields.get("AccessKey")
    return find_account(rules, ip, key, partial(is_signed_with, command))


class _Sender(NamedTuple):
    """Who has last been let in on a connection, and by which rules."""

    rules: Rules
    key: str | None
    vouch: Vouch | None  # None if every request from its address is trusted


def _sender(rules: Rules, ip: str, key: str | None) -> _Sender:
    if ip in rules.trusted_addresses or key is None:
        return _Sender(rules, key, None)
    if ip in (account := rules.accounts[key]).trusted_addresses:
        return _Sender(rules, key, lambda its_key, _signed, _claimed: its_key == key)
    return _Sender(rules, key, voucher(key, account.secret))


class Guard:
    """Finds the account behind each request, and gives it to `admit`, which may raise AccessDenied.

    Requests of `open_kinds` need no account. Sends that come together stay together, for as long
    as they are of one account. Those of the account that was let in last can take the short cut,
    where each signature is checked from the bytes.
    """

    def __init__(
        self,
        files: "AclFiles",
        handlers: RunDispatcher,
        admit: Callable[[Connection, Account], None],
        open_kinds: Iterable[type[Request]] = (),
    ) -> None:
        self._files = files
        self._handlers = handlers
        self._admit = admit
        self._open_codes = {kind.code for kind in open_kinds}
        self._run_codes = handlers.run_codes
        self._reported: set[Connection] = set()
        self._senders: dict[Connection, _Sender] = {}

    def disconnected(self, connection: Connection) -> None:
        self._reported.discard(connection)
        self._senders.pop(connection, None)
        self._handlers.disconnected(connection)

    def take_sends(
        self, connection: Connection, data: bytes, start: int, vouch: Vouch | None
    ) -> int:
        sender = self._senders.get(connection)
        if sender is None or sender.rules is not self._files.rules:
            return start
        return self._handlers.take_sends(connection, data, start, sender.vouch)

    def dispatch(self, connection: Connection, backlog: deque[Command]) -> None:
        commands = [first := backlog.popleft()]
        if first.code in (runs := self._run_codes):
            key = first.fields.get("AccessKey")
            while backlog and backlog[0].code in runs and backlog[0].fields.get("AccessKey") == key:
                commands.append(backlog.popleft())
        admitted = deque(command for command in commands if self._lets_in(connection, command))
        while admitted and connection.is_open:
            self._handlers.dispatch(connection, admitted)

    def _lets_in(self, connection: Connection, command: Command) -> bool:
        """If not, it has been answered."""
        if command.code in self._open_codes:
            return True
        rules, ip, key = self._files.rules, connection.peer_ip, command.fields.get("AccessKey")
        last = self._senders.pop(connection, None)
        try:
            self._admit(connection, identify(rules, ip, command))
        except Exception as error:
            self._refuse(connection, command, error)
            return False
        if connection.is_open:
            is_same = last is not None and last.rules is rules and last.key == key
            self._senders[connection] = last if last and is_same else _sender(rules, ip, key)
        return True

    def _refuse(self, connection: Connection, command: Command, error: Exception) -> None:
        if (
            isinstance(error, AccessDenied)
            and connection.is_open
            and connection not in self._reported
        ):
            self._reported.add(connection)
            _log.warn(
                "Refused request {code} from {peer}: {reason}",
                code=command.code,
                peer=connection.peer,
                reason=error.remark,
            )
        connection.write(answer(command, error_response(command, error)))
