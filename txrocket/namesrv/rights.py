"""Who may ask what of a name server, under `namesrvAclEnable`."""

from typing import Final

from txrocket.access.accounts import Account
from txrocket.wire import requests as r

# Clients look routes up before anything else, and some do not sign for that.
OPEN_TO_ALL: Final = (
    *(r.GetRoute, r.GetClusterInfo, r.GetKvConfig, r.GetKvNamespace),
    *(r.ListTopics, r.ListClusterTopics, r.ListClusterNames),
    *(r.ListUnitTopics, r.ListUnitSubTopics, r.ListUnitSubOnlyTopics),
)


def admit_admins(_: object, account: Account) -> None:
    """For every other request."""
    account.require_admin()
