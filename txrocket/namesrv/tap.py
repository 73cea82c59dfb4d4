"""`twistd rocket-namesrv`."""

from functools import partial

from txrocket.hosting.twistd import ServerOptions, ServerService
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.server import NameServer


class Options(ServerOptions):
    longdesc = "Run a RocketMQ name server."


def makeService(options: Options) -> ServerService:
    config = options.configure(NameServerConfig())
    return ServerService(options, config, partial(NameServer, config=config))
