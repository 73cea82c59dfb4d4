"""The right that each request to a name server needs, under `namesrvAclEnable`."""

from typing import Final

from txrocket.access.guard import Checks, admin
from txrocket.wire import requests as r

CHECKS: Final[Checks] = {
    # Clients look routes up before anything else, and some do not sign for that.
    **dict.fromkeys((r.GetRoute, r.GetClusterInfo, r.GetKvConfig, r.GetKvNamespace)),
    **dict.fromkeys((r.ListTopics, r.ListClusterTopics, r.ListClusterNames)),
    **dict.fromkeys((r.ListUnitTopics, r.ListUnitSubTopics, r.ListUnitSubOnlyTopics)),
    **dict.fromkeys((r.RegisterBroker, r.UnregisterBroker, r.QueryDataVersion), admin),
    **dict.fromkeys((r.PutKvConfig, r.DeleteKvConfig, r.DeleteRoute), admin),
    **dict.fromkeys((r.WipeWritePerm, r.AddWritePerm, r.GetNamesrvConfig), admin),
    r.UpdateNamesrvConfig: admin,
}
