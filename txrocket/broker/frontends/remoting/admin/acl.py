"""mqadmin's requests that read and change the ACL files."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.access.document import BadRules
from txrocket.access.files import AclFiles, Documents
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.settings.patterns import split_patterns
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import AccountConfig
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import quoted
from txrocket.wire.frames import Command, response

_log = Logger()


class AclRequests:
    def __init__(self, config: BrokerConfig, files: AclFiles) -> None:
        self._config = config
        self._files = files

    def serve(self, routes: Routes) -> None:
        routes.add_for_admins(requests.UpdateAccount, self._update)
        routes.add_for_admins(requests.DeleteAccount, self._delete)
        routes.add_for_admins(requests.UpdateTrustedAddresses, self._update_addresses)
        routes.add_for_admins(requests.GetAclVersion, self._versions)
        routes.add_for_admins(requests.GetAcl, self._all)

    async def _edit(
        self, session: ClientSession, what: str, change: Callable[[Documents], Path], failure: int
    ) -> Command:
        try:
            await self._files.edit(change)
        except BadRules as error:
            raise Refusal(failure, str(error)) from None
        who = f"{quoted(session.account.key if session.account else '')} at {session.channel.peer}"
        _log.info("{who} has {what}", who=who, what=what)
        return response()

    async def _update(
        self, request: requests.UpdateAccount, session: ClientSession, _: Command
    ) -> Command:
        """What is not given stays as it was."""
        given = {k: v for k, v in msgspec.structs.asdict(request).items() if v is not None}
        for name in given.keys() & {"topic_perms", "group_perms"}:
            given[name] = list(filter(None, given[name].split(",")))
        for name in ("secret_key", "default_topic_perm", "default_group_perm"):
            if given.get(name) == "":
                del given[name]

        def change(documents: Documents) -> Path:
            path = _home_of(request.access_key, documents) or self._files.main_path
            accounts = documents[path].accounts = documents[path].accounts or []
            keys = [account.access_key for account in accounts]
            if request.access_key in keys:
                at = keys.index(request.access_key)
                accounts[at] = msgspec.structs.replace(accounts[at], **given)
            else:
                accounts.append(AccountConfig(**given))
            return path

        what = f"updated account {quoted(request.access_key)}"
        return await self._edit(session, what, change, ResponseCode.UPDATE_ACCOUNT_FAILED)

    async def _delete(
        self, request: requests.DeleteAccount, session: ClientSession, _: Command
    ) -> Command:
        key = request.access_key

        def change(documents: Documents) -> Path:
            if (path := _home_of(key, documents)) is None:
                raise BadRules(f"there is no account {quoted(key)}")
            documents[path].accounts = [
                account for account in documents[path].accounts or () if account.access_key != key
            ]
            if other := _home_of(key, documents):
                raise BadRules(f"account {quoted(key)} is in both {path} and {other}")
            return path

        what = f"deleted account {quoted(key)}"
        return await self._edit(session, what, change, ResponseCode.DELETE_ACCOUNT_FAILED)

    async def _update_addresses(
        self, request: requests.UpdateTrustedAddresses, session: ClientSession, _: Command
    ) -> Command:
        def change(documents: Documents) -> Path:
            path = Path(request.acl_file_full_path or self._files.main_path)
            if path not in documents:
                raise BadRules(f"{quoted(str(path))} is not one of this broker's ACL files")
            addresses = split_patterns(request.global_white_addrs)
            documents[path].global_white_remote_addresses = [*addresses]
            return path

        what = f"set the trusted addresses to {quoted(request.global_white_addrs)}"
        return await self._edit(session, what, change, ResponseCode.UPDATE_ADDRESSES_FAILED)

    def _versions(self, *_: object) -> Command:
        config, documents = self._config, self._files.documents
        versions = {str(path): document.version for path, document in documents.items()}
        return response(
            version=fastjson.encode(documents[self._files.main_path].version).decode(),
            allAclFileVersion=fastjson.encode(versions).decode(),
            brokerName=config.name,
            brokerAddr=config.address,
            clusterName=config.cluster,
        )

    def _all(self, *_: object) -> Command:
        documents = self._files.documents.values()
        accounts: dict[str | None, AccountConfig] = {}
        for account in (each for document in documents for each in document.accounts or ()):
            accounts.setdefault(account.access_key, account)
        addresses = [address for document in documents for address in document.addresses]
        body = {"globalWhiteAddrs": addresses, "plainAccessConfigs": list(accounts.values())}
        return response(fastjson.encode(body))


def _home_of(access_key: str, documents: Documents) -> Path | None:
    for path, document in documents.items():
        if any(account.access_key == access_key for account in document.accounts or ()):
            return path
    return None
