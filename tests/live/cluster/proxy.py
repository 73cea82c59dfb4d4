"""TCP proxies that can hold back what passes through them, as a partition does."""

import asyncio
import os
import threading
from contextlib import suppress
from functools import cache, partial
from pathlib import Path


class Proxies:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers = {}
        self.cut = set()  # of ports
        self._partition = None

    def add(self, front_ip, back_ip, port):
        async def serve(reader, writer):
            is_from = cache(partial(_holds_socket, writer.get_extra_info("peername")[1], port))
            passable = partial(self._passable, port, is_from)
            with suppress(OSError, asyncio.CancelledError):
                await passable()
                back_reader, back_writer = await asyncio.open_connection(back_ip, port)
                await asyncio.gather(
                    _carry(reader, back_writer, passable), _carry(back_reader, writer, passable)
                )
            writer.close()

        self._servers[port] = self._call(asyncio.start_server(serve, front_ip, port))

    def remove(self, port):
        """Refuse connections, as the port of a process that has died does."""

        async def remove():
            if server := self._servers.pop(port, None):
                server.close()

        self._call(remove())

    def separate(self, server, others=None):
        """Hold back all between `server` and `others`, or else everyone, whichever dialled."""
        self._partition = server, others

    def heal(self):
        self._partition = None

    def _is_cut(self, port, is_from):
        if (partition := self._partition) is None:
            return port in self.cut
        server, others = partition
        if others is None:
            return port in server.ports or is_from(server.pid)
        if port in server.ports:
            return any(is_from(other.pid) for other in others)
        return any(port in other.ports for other in others) and is_from(server.pid)

    async def _passable(self, port, is_from):
        while self._is_cut(port, is_from):
            await asyncio.sleep(0.02)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self):
        async def close():
            for server in self._servers.values():
                server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self.cut.clear()
        self.heal()
        self._call(close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _carry(reader, writer, passable):
    try:
        while data := await reader.read(65536):
            await passable()
            writer.write(data)
            await writer.drain()
        await passable()
    finally:
        writer.close()


def _holds_socket(source_port, port, pid):
    """Whether that process made the connection. On loopback, addresses do not tell."""
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            held.add(os.readlink(descriptor))
    ends = f":{source_port:04X}", f":{port:04X}"
    sockets = Path("/proc/net/tcp").read_text().splitlines()
    return any(
        (local[-5:], remote[-5:]) == ends and f"socket:[{rest[6]}]" in held
        for _, local, remote, *rest in (line.split() for line in sockets if ends[0] in line)
    )
