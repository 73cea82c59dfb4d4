"""TCP proxies that can hold back what passes through them, as a partition does."""

import asyncio
import threading
from contextlib import suppress


class Proxies:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers = []
        self.cut = set()  # of ports

    def add(self, front_ip, back_ip, port):
        async def serve(reader, writer):
            with suppress(OSError, asyncio.CancelledError):
                await self._passable(port)
                back_reader, back_writer = await asyncio.open_connection(back_ip, port)
                await asyncio.gather(
                    self._carry(reader, back_writer, port), self._carry(back_reader, writer, port)
                )
            writer.close()

        starting = asyncio.start_server(serve, front_ip, port)
        self._servers.append(asyncio.run_coroutine_threadsafe(starting, self._loop).result())

    async def _passable(self, port):
        while port in self.cut:
            await asyncio.sleep(0.02)

    async def _carry(self, reader, writer, port):
        try:
            while data := await reader.read(65536):
                await self._passable(port)
                writer.write(data)
                await writer.drain()
        finally:
            writer.close()

    def close(self):
        async def close():
            for server in self._servers:
                server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
