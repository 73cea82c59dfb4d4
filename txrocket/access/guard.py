"""Stands in front of a server's handlers, and lets through only what the sender may ask."""

from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Final

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket.access.accounts import AccessDenied, Account, Rules
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Handlers, answer, error_response
from txrocket.wire.frames import Command
from txrocket.wire.requests import Request, read_request
from txrocket.wire.signing import is_signed_with

if TYPE_CHECKING:
    from txrocket.access.files import AclFiles

_log = Logger()

# Given the sender's account, the request and its frame, it raises AccessDenied or does not.
Check = Callable[[Account, Any, Command], Coroutine[Any, Any, None] | None]
# For each kind of request its check, or None if it is open even without a signature.
Checks = Mapping[type[Request], Check | None]

_TRUSTED: Final = Account("a trusted address", is_admin=True).unlimited()


def admin(account: Account, *_: object) -> None:
    account.require_admin()


def any_account(*_: object) -> None:
    pass


def identify(rules: Rules, ip: str, command: Command) -> Account:
    if ip in rules.trusted_addresses:
        return _TRUSTED
    if "AccessKey" not in command.fields:
        raise AccessDenied("this server needs an access key and a secret; give the client some")
    account = rules.accounts.get(command.fields["AccessKey"])
    if account and ip in account.trusted_addresses:
        return account.unlimited()
    # Checked even for an unknown key, and answered alike, so that keys cannot be probed for.
    if not is_signed_with(command, account.secret if account else "") or account is None:
        raise AccessDenied("the access key is unknown, or the signature is wrong")
    return account


class Guard:
    """A request that is served but has no check is for admins."""

    def __init__(self, files: "AclFiles", checks: Checks, handlers: Handlers) -> None:
        self._files = files
        self._handlers = handlers
        self._checks: dict[int, tuple[type[Request], Check | None]] = {
            **dict.fromkeys(handlers.codes, (Request, admin)),
            **{kind.code: (kind, check) for kind, check in checks.items()},
        }
        self._run_codes = handlers.run_codes
        self._reported: set[Connection] = set()

    def disconnected(self, connection: Connection) -> None:
        self._reported.discard(connection)
        self._handlers.disconnected(connection)

    def dispatch(self, connection: Connection, backlog: deque[Command]) -> None:
        commands = [backlog.popleft()]
        while (
            commands[0].code in self._run_codes and backlog and backlog[0].code in self._run_codes
        ):
            commands.append(backlog.popleft())
        self._pass_on(connection, deque(c for c in commands if self._admit(connection, c)))

    def _pass_on(self, connection: Connection, commands: deque[Command]) -> None:
        while commands and connection.is_open:
            self._handlers.dispatch(connection, commands)

    def _admit(self, connection: Connection, command: Command) -> bool:
        """Whether it may go on now. If not, it has been answered or will be seen to."""
        kind, check = self._checks.get(command.code, (Request, any_account))
        if check is None:
            return True
        try:
            account = identify(self._files.rules, connection.peer_ip, command)
            connection.access_key = account.key
            checking = check(account, read_request(command, kind), command)
        except Exception as error:
            self._refuse(connection, command, error)
            return False
        if checking is not None:
            Deferred.fromCoroutine(self._admit_later(connection, command, checking))
        return checking is None

    async def _admit_later(
        self, connection: Connection, command: Command, checking: Coroutine[Any, Any, None]
    ) -> None:
        connection.pause(self)  # so that requests keep their order
        try:
            await checking
        except Exception as error:
            self._refuse(connection, command, error)
        else:
            self._pass_on(connection, deque([command]))
        connection.resume(self)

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
