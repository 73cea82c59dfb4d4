"""A name server and brokers started together, and set up for development."""

from txrocket.standalone.local import ServerHooks
from txrocket.standalone.servers import Standalone
from txrocket.standalone.settings import configure

__all__ = ["ServerHooks", "Standalone", "configure"]
