"""Which process made a connection. On loopback, addresses do not tell."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path


class Dialers:
    """Knows the connections of some processes. A look takes long, so all who wait share one."""

    def __init__(self, pids):
        self._pids = pids
        self._pid_by_ports = {}
        self._looked_s = 0
        self._turns = asyncio.Lock()

    async def pid_of(self, ports, accepted_s):
        """`ports` are the connection's source and destination. None if it is another's."""
        if self._looked_s < accepted_s:
            async with self._turns:
                if self._looked_s < accepted_s:
                    began_s = time.monotonic()
                    self._pid_by_ports |= await asyncio.to_thread(self._look)
                    self._looked_s = began_s
        return self._pid_by_ports.get(ports)

    def _look(self):
        owners = {}
        for pid in self._pids:
            for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
                with suppress(OSError):
                    owners[os.readlink(descriptor)] = pid
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
        return {
            (int(row[1][-4:], 16), int(row[2][-4:], 16)): pid
            for row in rows
            if (pid := owners.get(f"socket:[{row[9]}]"))
        }
