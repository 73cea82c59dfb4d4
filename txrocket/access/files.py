"""The ACL files: read at the start, read again when they change, and edited for mqadmin."""

from collections.abc import Callable
from pathlib import Path
from typing import Final

from twisted.internet.defer import DeferredLock
from twisted.logger import Logger
from twisted.python.failure import Failure

from txrocket._errors import StartError
from txrocket._values import Credentials
from txrocket.access.accounts import Account, Rules
from txrocket.access.document import (
    BadRules,
    Document,
    parse_document,
    read_account,
    read_addresses,
    render_document,
)
from txrocket.runtime.disk import rewrite_users_file
from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import Repeater, now_ms
from txrocket.wire.bodies import DataVersion
from txrocket.wire.errors import quoted

_log = Logger()

RELOAD_S: Final = 2
MAX_FILE_BYTES: Final = 4 * 1024 * 1024

Documents = dict[Path, Document]


class AclFiles:
    """Creating one reads them, and may raise StartError."""

    def __init__(self, machine: Machine, home: Path) -> None:
        self._machine = machine
        self.main_path = home.absolute() / "conf" / "plain_acl.yml"
        self._folder = self.main_path.with_name("acl")
        self._turns = DeferredLock()
        self._complaint = ""
        self._contents: dict[Path, bytes] = {}
        self.documents: Documents = {}
        try:
            self._load()
        except BadRules as error:
            raise StartError(str(error)) from None
        self.reloader = Repeater(machine.clock, RELOAD_S, self._reload)

    def credentials(self, access_key: str) -> Credentials | None:
        """Of that account or, if none is named, of the first admin."""
        for account in self.rules.accounts.values():
            if account.key == access_key or (account.is_admin and not access_key):
                return Credentials(account.key, account.secret)
        return None

    def _reload(self) -> None:
        def failed(failure: Failure) -> None:
            failure.trap(BadRules)
            if (complaint := str(failure.value)) != self._complaint:
                _log.error("Keeping the last good ACL rules: {complaint}", complaint=complaint)
            self._complaint = complaint

        def loaded(has_changed: bool) -> None:
            self._complaint = ""
            if has_changed:
                _log.info("Read the ACL files again: {n} accounts", n=len(self.rules.accounts))

        if not self._turns.locked:
            self._turns.run(self._machine.saver.run, self._load).addCallbacks(loaded, failed)

    async def stop(self) -> None:
        self.reloader.stop()
        await self._turns.run(lambda: None)

    async def edit(self, change: Callable[[Documents], Path]) -> None:
        """`change` alters one document, and says which. Raises BadRules."""
        timestamp = now_ms(self._machine.clock)

        def edit() -> None:
            documents = self._parse(self._read())  # anew, so that an edit by hand is not undone
            document = documents[path := change(documents)]
            document.data_version = [DataVersion(document.version.counter + 1, timestamp)]
            _rules_of(documents)
            try:
                rewrite_users_file(path, lambda _: render_document(document))
            except OSError as error:
                raise BadRules(f"cannot write {path}: {error.strerror}") from None
            self._load()

        await self._turns.run(self._machine.saver.run, edit)

    # These block.

    def _load(self) -> bool:
        contents = self._read()
        if contents == self._contents:
            return False
        documents = self._parse(contents)
        self.rules = _rules_of(documents)
        self.documents, self._contents = documents, contents
        return True

    def _read(self) -> dict[Path, bytes]:
        """In the order in which they count."""
        paths = sorted(p for p in self._folder.rglob("*") if p.suffix in (".yml", ".yaml"))
        if not paths or self.main_path.exists():
            paths.append(self.main_path)
        contents = {}
        for path in paths:
            try:
                with path.open("rb") as file:
                    contents[path] = file.read(MAX_FILE_BYTES + 1)
            except OSError as error:
                hint = "rocketmqHome or ROCKETMQ_HOME names the folder above conf"
                raise BadRules(f"cannot read {path}: {error.strerror}; {hint}") from None
            if len(contents[path]) > MAX_FILE_BYTES:
                raise BadRules(f"{path} is over {MAX_FILE_BYTES} bytes")
        return contents

    def _parse(self, contents: dict[Path, bytes]) -> Documents:
        documents = {}
        for path, data in contents.items():
            try:
                document = parse_document(data)
                # As a file is for a moment while it is being saved.
                if document is None and self.documents.get(path, Document()) != Document():
                    raise BadRules("it is empty; to have no accounts, write `accounts: []`")
            except BadRules as error:
                raise BadRules(f"{path}: {error}") from None
            documents[path] = document or Document()
        documents.setdefault(self.main_path, Document())
        return documents


def _rules_of(documents: Documents) -> Rules:
    accounts: dict[str, Account] = {}
    for path, document in documents.items():
        try:
            read_addresses(document.addresses)
            for account in map(read_account, document.accounts or ()):
                if accounts.setdefault(account.key, account) is not account:
                    _log.warn(
                        "{path}: account {key} is listed again, and only its first entry counts",
                        path=str(path),
                        key=quoted(account.key),
                    )
        except BadRules as error:
            raise BadRules(f"{path}: {error}") from None
    addresses = [address for document in documents.values() for address in document.addresses]
    return Rules(read_addresses(addresses), accounts)
