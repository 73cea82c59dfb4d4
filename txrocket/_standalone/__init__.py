"""A name server and brokers started together, and set up for development."""

from txrocket._standalone.local import Fittings
from txrocket._standalone.servers import Standalone
from txrocket._standalone.settings import configure

__all__ = ["Fittings", "Standalone", "configure"]
