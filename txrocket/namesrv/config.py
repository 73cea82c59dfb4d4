"""The keys of a name server's conf file."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import attrs

from txrocket.settings import values
from txrocket.settings.schema import Unsupported, setting
from txrocket.settings.server import DATA_FOLDER, ServerConfig

_INERT_KEYS = """
    configStorePath productEnvName returnOrderTopicConfigToBroker clientRequestThreadPoolNums
    defaultThreadPoolNums clientRequestThreadPoolQueueCapacity defaultThreadPoolQueueCapacity
    scanNotActiveBrokerInterval unRegisterBrokerQueueCapacity notifyMinBrokerIdChanged
    needWaitForService waitSecondsForService deleteTopicWithBrokerRegistration
"""


@attrs.define(kw_only=True, slots=False)
class NameServerConfig(ServerConfig):
    INERT: ClassVar[frozenset[str]] = ServerConfig.INERT | frozenset(_INERT_KEYS.split())
    UNSUPPORTED: ClassVar[Mapping[str, Unsupported]] = {
        **ServerConfig.UNSUPPORTED,
        "aclEnable": Unsupported("it for a name server, whose key is namesrvAclEnable"),
        "clusterTest": Unsupported("routes borrowed from another cluster"),
        "enableAllTopicList": Unsupported("a way to hide the list of topics", off="true"),
        "enableTopicList": Unsupported("a way to hide the list of topics", off="true"),
        "enableControllerInNamesrv": Unsupported("Apache's controller", instead="etcdEndpoints"),
        "supportActingMaster": Unsupported("slaves that act as masters", instead="etcdEndpoints"),
    }
    LIVE: ClassVar[frozenset[str]] = frozenset({"orderMessageEnable"})

    port: int = setting("listenPort", values.integer(0, 65535), "9876")
    kv_path: Path = setting("kvConfigPath", values.path, f"{DATA_FOLDER}/namesrv/kvConfig.json")
    acl_enabled: bool = setting("namesrvAclEnable", values.boolean, "false")
    order_enabled: bool = setting("orderMessageEnable", values.boolean, "false")
