"""`twistd rocket-broker`."""

import os
from collections.abc import Iterable
from functools import partial
from typing import ClassVar

from txrocket.broker.config import BrokerConfig
from txrocket.broker.server import BrokerServer
from txrocket.hosting.twistd import ServerOptions, ServerService
from txrocket.settings.sources import Entry


class Options(ServerOptions):
    longdesc = "Run a RocketMQ broker."
    optParameters: ClassVar[list[list[str | None]]] = [
        ["namesrv", "n", None, "The name servers: HOST:PORT, or several joined by semicolons."]
    ]

    def entries(self, keys: Iterable[str]) -> list[Entry]:
        entries = super().entries(keys)
        if addresses := os.environ.get("NAMESRV_ADDR"):
            entries.insert(0, Entry("namesrvAddr", addresses, "NAMESRV_ADDR"))
        if self["namesrv"] is not None:
            entries.append(Entry("namesrvAddr", self["namesrv"], "-n"))
        return entries


def makeService(options: Options) -> ServerService:
    config = options.configure(BrokerConfig())
    return ServerService(options, config, partial(BrokerServer, config=config))
