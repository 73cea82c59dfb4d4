"""The content of one ACL file. No error from here quotes a secret, or a line that may hold one."""

import re
from collections.abc import Callable
from typing import Any, Final, TypeVar

import msgspec
import yaml

from txrocket._errors import RocketError
from txrocket.access.accounts import PUB, SUB, Account
from txrocket.settings.patterns import AddressList
from txrocket.wire.bodies import AccountConfig, DataVersion
from txrocket.wire.errors import quoted
from txrocket.wire.names import check_group_name

MIN_KEY_LENGTH: Final = 7

_T = TypeVar("_T")
_RIGHTS: Final = {"DENY": 0, "PUB": PUB, "SUB": SUB, "PUB|SUB": PUB | SUB, "SUB|PUB": PUB | SUB}


class BadRules(RocketError):
    pass


class Document(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    global_white_remote_addresses: list[str | None] | None = None
    accounts: list[AccountConfig] | None = None
    data_version: list[DataVersion] | None = None

    @property
    def addresses(self) -> list[str]:
        return list(filter(None, self.global_white_remote_addresses or ()))

    @property
    def version(self) -> DataVersion:
        return self.data_version[0] if self.data_version else DataVersion()


class _TextLoader(yaml.SafeLoader):
    """Leaves numbers and the like as they were typed: a secret of 012345670 is not octal."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:  # the first would be dropped without a word
                raise BadRules(f"line {key.start_mark.line + 1} repeats a key")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {
    first: [resolver for resolver in resolvers if resolver[0].endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def parse_document(data: bytes) -> Document | None:
    """None if it has no content at all."""
    try:
        content = yaml.load(data, _TextLoader)
        return None if content is None else msgspec.convert(content, Document, strict=False)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise BadRules(
            f"line {mark.line + 1 if mark else 1} is not valid YAML; indent with spaces, "
            "and put a value with * or other signs in quotes"
        ) from None
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError, ValueError) as error:
        if isinstance(error, msgspec.ValidationError):
            raise BadRules(_without_stray_text(str(error))) from None
        raise BadRules("it is not YAML in UTF-8") from None


def _without_stray_text(complaint: str) -> str:
    """`secretKey:abc`, with no space, makes the secret part of a key."""
    return re.sub(r"(unknown field `[A-Za-z]{0,30})[^`]*", r"\1", complaint)


def render_document(document: Document) -> bytes:
    return yaml.safe_dump(msgspec.to_builtins(document), sort_keys=False).encode()


def read_addresses(texts: list[str]) -> AddressList:
    for text in texts:
        _checked(f"the address {quoted(text)}", AddressList, [text])
    return AddressList(texts)


def read_account(config: AccountConfig) -> Account:
    key, secret = config.access_key or "", config.secret_key or ""
    try:
        if min(len(key), len(secret)) < MIN_KEY_LENGTH:
            raise BadRules(f"accessKey and secretKey need at least {MIN_KEY_LENGTH} characters")
        account = Account(
            key,
            secret,
            bool(config.admin),
            read_addresses([config.white_remote_address or ""]),
            _right(config.default_topic_perm or "DENY"),
            _right(config.default_group_perm or "DENY"),
            _rights_by_name(config.topic_perms),
            _rights_by_name(config.group_perms),
        )
    except RocketError as error:
        raise BadRules(f"account {quoted(key)}: {error}") from None
    is_unlimited = account.is_admin and not (account.topics or account.groups)
    return account.unlimited() if is_unlimited else account


def _checked(what: str, read: Callable[[Any], _T], value: object) -> _T:
    try:
        return read(value)
    except ValueError as expected:
        raise BadRules(f"{what} must be {expected}") from None


def _right(text: str) -> int:
    if (right := _RIGHTS.get("".join(text.split()))) is None:
        raise BadRules(f"{quoted(text)} is not DENY, PUB, SUB or PUB|SUB")
    return right


def _rights_by_name(entries: list[str | None] | None) -> dict[str, int]:
    rights = {}
    for entry in filter(None, entries or ()):
        name, equals, right = entry.partition("=")
        if not equals:
            raise BadRules(f"{quoted(entry)} is not NAME=RIGHT")
        check_group_name(name.strip())  # a wildcard would match nothing, and so deny nothing
        rights[name.strip()] = _right(right)
    return rights
