"""A server's settings over the wire: read back whole, and changed where that is safe."""

import copy
from collections.abc import Callable
from functools import partial

from twisted.internet.defer import DeferredLock
from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.runtime.disk import rewrite_users_file
from txrocket.runtime.machine import Machine
from txrocket.settings.server import ServerConfig
from txrocket.settings.sources import with_values
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

_log = Logger()


class LiveConfig:
    def __init__(
        self, machine: Machine, config: ServerConfig, on_change: Callable[[], object] = lambda: None
    ) -> None:
        self._saver = machine.saver
        self._config = config
        self._on_change = on_change
        self._turns = DeferredLock()

    async def update(self, body: bytes, peer: str) -> Command:
        """All of the keys or none, and only once they are in the conf file."""
        config = self._config
        texts = self._checked(_read_properties(body))
        async with self._turns:
            if config.source_file:
                try:
                    save = partial(
                        rewrite_users_file, config.source_file, partial(with_values, texts)
                    )
                    await self._saver.run(save)
                except OSError as error:
                    raise BadRequest(
                        f"cannot save {config.source_file} ({error.strerror}); nothing has changed"
                    ) from None
            config.assign(texts)
            self._on_change()
        remark = None if config.source_file else "until the next start, as there is no conf file"
        for key, text in texts.items():
            _log.info(
                "{peer} has set {key} to {text}{note}",
                peer=peer,
                key=key,
                text=quoted(text),
                note=f", {remark}" if remark else "",
            )
        return response(remark=remark)

    def _checked(self, given: dict[str, str]) -> dict[str, str]:
        """By each key's proper spelling, and with the values as they read back."""
        spellings = {key.lower(): key for key in self._config.LIVE}
        for key in given:
            if key.lower() in map(str.lower, self._config.fixed_keys):
                raise BadRequest(f"{quoted(key)} cannot be changed, as it is in configBlackList")
            if key.lower() not in spellings:
                raise BadRequest(
                    f"{quoted(key)} cannot be changed while the server runs; these can: "
                    + " ".join(sorted(self._config.LIVE))
                )
        trial = copy.copy(self._config)
        try:
            trial.assign({spellings[key.lower()]: text.strip() for key, text in given.items()})
        except StartError as error:
            raise BadRequest(str(error)) from None
        texts = trial.as_texts()
        return {spellings[key.lower()]: texts[spellings[key.lower()]] for key in given}


def _read_properties(body: bytes) -> dict[str, str]:
    import javaproperties

    try:
        if len(body) <= 64 * 1024 and (given := javaproperties.loads(body.decode())):
            return given
    except ValueError:
        pass
    raise BadRequest("the body must be KEY=VALUE lines in UTF-8, of at most 64 KiB")
