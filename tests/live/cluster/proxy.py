"""TCP proxies that can hold back what passes through them, as a partition does."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial

from tests.live.cluster.dialers import Dialers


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
            ports = writer.get_extra_info("peername")[1], port
            passable = partial(self._passable, ports, time.monotonic())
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
        dialers = Dialers([each.pid for each in (server, *(others or ()))])
        self._partition = server, others, dialers

    def heal(self):
        self._partition = None

    async def _is_cut(self, ports, accepted_s):
        _, port = ports
        if (partition := self._partition) is None:
            return port in self.cut
        server, others, dialers = partition
        if others is None and port in server.ports:
            return True
        pid = await dialers.pid_of(ports, accepted_s)
        if port in server.ports:
            return pid is not None
        return pid == server.pid and (others is None or any(port in o.ports for o in others))

    async def _passable(self, ports, accepted_s):
        while await self._is_cut(ports, accepted_s):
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
