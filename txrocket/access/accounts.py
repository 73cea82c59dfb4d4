"""Who may do what."""

from collections.abc import Mapping
from typing import Final

import attrs

from txrocket._errors import Refusal
from txrocket.settings.patterns import AddressList
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import quoted
from txrocket.wire.names import INTERNAL_TOPICS, RETRY_PREFIX

PUB: Final = 1
SUB: Final = 2
_VERBS: Final = {PUB: "send to", SUB: "read", PUB | SUB: "use"}


class AccessDenied(Refusal):
    def __init__(self, reason: str) -> None:
        # Applications, and our slaves, know this failure by Apache's word for it.
        super().__init__(ResponseCode.SYSTEM_ERROR, f"AclException: {reason}")


@attrs.frozen
class Account:
    key: str
    secret: str = attrs.field(default="", repr=False)
    is_admin: bool = False
    trusted_addresses: AddressList = attrs.Factory(AddressList)
    topic_default: int = 0
    group_default: int = 0
    topics: Mapping[str, int] = attrs.Factory(dict)
    groups: Mapping[str, int] = attrs.Factory(dict)

    def unlimited(self) -> "Account":
        return Account(self.key, self.secret, self.is_admin, self.trusted_addresses, PUB | SUB, SUB)

    def require_admin(self) -> None:
        if not self.is_admin:
            raise AccessDenied(f"this request needs an admin, which {quoted(self.key)} is not")

    def require_topic(self, topic: str, right: int) -> None:
        """Either will do, if `right` has both bits."""
        if topic.startswith(RETRY_PREFIX):
            self.require_group(topic.removeprefix(RETRY_PREFIX))
        elif topic in INTERNAL_TOPICS:  # they hold messages of every topic
            self.require_admin()
        elif not self.topics.get(topic, self.topic_default) & right:
            raise AccessDenied(f"{quoted(self.key)} may not {_VERBS[right]} topic {quoted(topic)}")

    def may(self, topic: str, right: int) -> bool:
        try:
            self.require_topic(topic, right)
        except AccessDenied:
            return False
        return True

    def require_group(self, group: str) -> None:
        if not self.groups.get(group, self.group_default) & SUB:
            raise AccessDenied(f"{quoted(self.key)} may not consume as group {quoted(group)}")


@attrs.frozen
class Rules:
    trusted_addresses: AddressList
    accounts: Mapping[str, Account]
