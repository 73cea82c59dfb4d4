"""The keys of a name server's conf file."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import attrs

from txrocket.settings import values
from txrocket.settings.schema import Unsupported, setting
from txrocket.settings.server import DATA_FOLDER, ServerConfig


@attrs.define(kw_only=True, slots=False)
class NameServerConfig(ServerConfig):
    INERT: ClassVar[frozenset[str]] = ServerConfig.INERT | {"configStorePath", "productEnvName"}
    UNSUPPORTED: ClassVar[Mapping[str, Unsupported]] = {
        "aclEnable": Unsupported("it for a name server, whose key is namesrvAclEnable"),
        "clusterTest": Unsupported("routes borrowed from another cluster"),
    }
    LIVE: ClassVar[frozenset[str]] = frozenset({"orderMessageEnable"})

    port: int = setting("listenPort", values.integer(0, 65535), "9876")
    kv_path: Path = setting("kvConfigPath", values.path, f"{DATA_FOLDER}/namesrv/kvConfig.json")
    acl_enabled: bool = setting("namesrvAclEnable", values.boolean, "false")
    order_enabled: bool = setting("orderMessageEnable", values.boolean, "false")
