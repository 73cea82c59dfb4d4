"""Answers that are written a part at a time, as fast as the visitor takes them."""

import re
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IPushProducer
from twisted.logger import Logger
from twisted.web.server import Request
from zope.interface import implementer

from txrocket._errors import RocketError
from txrocket.console.visit import Download

_log = Logger()


async def stream(request: Request, download: Download, is_gone: list[bool]) -> None:
    request.setHeader(b"content-type", download.media_type)
    if download.file_name:
        name = re.sub(r"[^A-Za-z0-9._-]", "_", download.file_name)
        request.setHeader(b"content-disposition", f'attachment; filename="{name}"')
    pace = _Pace()
    request.registerProducer(pace, True)
    try:
        async for part in download.parts:
            if is_gone:
                return
            request.write(part)
            await pace.room()
    except RocketError as error:
        _log.warn("A download was cut short: {error}", error=error)
        transport: Any = request.transport
        transport.abortConnection()  # so that the browser does not take it for whole
        is_gone.append(True)
    finally:
        if not is_gone:
            request.unregisterProducer()


@implementer(IPushProducer)
class _Pace:
    def __init__(self) -> None:
        self._room: Deferred[None] | None = None

    async def room(self) -> None:
        if self._room:
            await self._room

    def pauseProducing(self) -> None:
        self._room = self._room or Deferred()

    def resumeProducing(self) -> None:
        room, self._room = self._room, None
        if room:
            room.callback(None)

    def stopProducing(self) -> None:
        self.resumeProducing()
