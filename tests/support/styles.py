"""The three styles of client behind one blocking face, so that a test is written once for all."""

import asyncio
import functools
import inspect
import threading
from contextlib import ExitStack

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from txrocket import aio, blocking, client
from txrocket.client.threaded.reactor_thread import ReactorThread

PATIENCE_S = 60


class Style(ExitStack):
    """`start("Producer", ...)` gives a client that runs until the test ends, and whose methods
    block. They are really called on the event loop or the reactor, in a thread of its own.
    """

    module = blocking

    def run(self, function):
        """Call it where this style's programs run, and wait for what it starts."""
        return function()

    def handler(self, function):
        """As this style's programs would write it: with a real wait, if it can have one."""
        return function

    def make(self, name, *arguments, **options):
        """Not started."""
        return Proxy(self, self.run(lambda: getattr(self.module, name)(*arguments, **options)))

    def start(self, name, *arguments, **options):
        (made := self.make(name, *arguments, **options)).start()
        self.callback(made.stop)
        return made


class _Awaiting(Style):
    def handler(self, function):
        @functools.wraps(function)
        async def handle(*arguments):
            await self.sleep(0)
            return function(*arguments)

        return handle


async def _outcome_of(function):
    result = function()
    return await result if inspect.isawaitable(result) else result


class Asyncio(_Awaiting):
    module = aio
    sleep = staticmethod(asyncio.sleep)

    def __init__(self):
        super().__init__()
        self._loop = asyncio.new_event_loop()
        (thread := threading.Thread(target=self._loop.run_forever, daemon=True)).start()
        self.callback(self._loop.close)
        self.callback(thread.join)
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    def run(self, function):
        return asyncio.run_coroutine_threadsafe(_outcome_of(function), self._loop).result(
            PATIENCE_S
        )


class Twisted(_Awaiting):
    module = client

    def __init__(self):
        super().__init__()
        self._thread = ReactorThread()
        self.callback(self._thread.close)

    def sleep(self, seconds):
        return deferLater(self._thread.reactor, seconds)

    def run(self, function):
        started = self._thread.submit(lambda: Deferred.fromCoroutine(_outcome_of(function)))
        return started.result(PATIENCE_S)

    def make(self, name, *arguments, **options):
        return super().make(name, *arguments, reactor=self._thread.reactor, **options)


class Proxy:
    """`real` is the client itself, or the transaction."""

    def __init__(self, style, real):
        self._style, self.real = style, real

    def __getattr__(self, name):
        if not callable(value := self._style.run(lambda: getattr(self.real, name))):
            return value
        return lambda *arguments, **keywords: self._style.run(lambda: value(*arguments, **keywords))

    def transaction(self, *arguments, **keywords):
        block = self.real.transaction(*arguments, **keywords)
        return block if self._style.module is blocking else Proxy(self._style, block)

    def __enter__(self):
        return self._style.run(self.real.__aenter__)

    def __exit__(self, *failure):
        return self._style.run(lambda: self.real.__aexit__(*failure))


STYLES = {"blocking": Style, "asyncio": Asyncio, "twisted": Twisted}


@pytest.fixture(params=STYLES)
def style(request):
    """Name it after the fixture of the servers, so that its clients stop before them."""
    with STYLES[request.param]() as chosen:
        yield chosen
