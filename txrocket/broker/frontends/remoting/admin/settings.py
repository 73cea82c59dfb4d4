"""The requests that read and change broker.conf."""

from txrocket.broker.broker import Broker
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.hosting.live_config import LiveConfig
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import DataVersion
from txrocket.wire.frames import Command, response


class SettingsRequests:
    def __init__(self, broker: Broker) -> None:
        core = broker.core
        self._config = core.config
        self._live = LiveConfig(core.machine, core.config, broker.follow_config)
        self._version = fastjson.encode(DataVersion(0, core.topics.version.timestamp)).decode()

    def serve(self, routes: Routes) -> None:
        routes.add_for_admins(requests.GetBrokerConfig, self._show)
        routes.add_for_admins(requests.UpdateBrokerConfig, self._update)

    def _show(self, *_: object) -> Command:
        return response(self._config.as_properties(), version=self._version)

    async def _update(self, _: object, session: ClientSession, command: Command) -> Command:
        return await self._live.update(command.body, session.channel.peer)
