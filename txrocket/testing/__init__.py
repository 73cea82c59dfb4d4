"""A real name server and brokers inside a test, with faults and a clock that can be moved."""

from txrocket.testing._cluster import Cluster
from txrocket.testing._faults import Fault, Faults
from txrocket.testing._journal import Request
from txrocket.testing._views import WaitTimedOut

__all__ = ["Cluster", "Fault", "Faults", "Request", "WaitTimedOut"]
