"""Free loopback ports."""

import os
import random
import socket

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
# Each worker of a parallel run has its own part.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 6
_CANDIDATES = range(20_002 + _WORKER * 2000, 21_999 + _WORKER * 2000)
_handed_out: set[int] = set()


def free_port(*neighbours: int) -> int:
    """A port that is free, as are the ports at the distances `neighbours` from it."""
    for port in random.SystemRandom().sample(_CANDIDATES, 200):
        needed = {port + distance for distance in (0, *neighbours)}
        if needed.isdisjoint(_handed_out) and all(map(_is_free, needed)):
            _handed_out.update(needed)
            return port
    raise OSError(f"found no free port in {_CANDIDATES}")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True
