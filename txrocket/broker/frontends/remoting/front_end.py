"""Every request of the protocol, joined to one broker."""

from txrocket.access.guard import Guard
from txrocket.broker.broker import Broker
from txrocket.broker.frontends.remoting.acks import AckRequests
from txrocket.broker.frontends.remoting.admin.clients import ClientReports
from txrocket.broker.frontends.remoting.admin.groups import GroupRequests
from txrocket.broker.frontends.remoting.admin.runtime_info import RuntimeInfo
from txrocket.broker.frontends.remoting.admin.settings import SettingsRequests
from txrocket.broker.frontends.remoting.admin.store import StoreRequests
from txrocket.broker.frontends.remoting.admin.topics import TopicRequests
from txrocket.broker.frontends.remoting.clients import ClientRequests
from txrocket.broker.frontends.remoting.consuming import PULLS, ConsumingRequests
from txrocket.broker.frontends.remoting.forwarding.forwarder import Forwarder, ForwardingHandlers
from txrocket.broker.frontends.remoting.popping import PopRequests
from txrocket.broker.frontends.remoting.queries import QueryRequests
from txrocket.broker.frontends.remoting.replica_sets import ReplicaSetRequests
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.frontends.remoting.scheduling import SchedulingRequests
from txrocket.broker.frontends.remoting.sends import Sends, StoreHost
from txrocket.broker.frontends.remoting.sessions import Sessions
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Dispatcher, Handlers


class RemotingFrontEnd:
    """Translates frames into calls of the broker's services, and their results back.

    It finds out who is asking, but decides nothing: the rules, rights among them, are the
    services'. `store_host` gives the address to put in the records that a connection sends.
    """

    def __init__(self, broker: Broker, store_host: StoreHost) -> None:
        self._core = core = broker.core
        term = broker.current_term
        self.handlers = Handlers()
        self._sessions = Sessions(core.machine.clock)
        self.routes = routes = Routes(self.handlers, self._sessions)
        for part in (
            Sends(core.config, core.statistics, term, store_host),
            ConsumingRequests(core, term),
            PopRequests(term, broker.registrar),
            AckRequests(term),
            ClientRequests(core.machine.clock, core.members, core.filters, term),
            QueryRequests(core.queries, core.store.lookup),
            SchedulingRequests(core.snapshots, term),
            TopicRequests(core.machine.clock, core.topics, core.queries, core.statistics, term),
            GroupRequests(core, term),
            ClientReports(core.config, core.store.lookup, core.members),
            StoreRequests(core.store, core.members),
            RuntimeInfo(core, term),
            SettingsRequests(broker),
            ReplicaSetRequests(broker),
        ):
            part.serve(routes)
        if files := core.access.enforced:
            from txrocket.broker.frontends.remoting.admin.acl import AclRequests  # it needs YAML

            AclRequests(core.config, files).serve(routes)
        self.handlers.on_disconnect(self._disconnected)
        self.forwarder = (
            Forwarder(broker, self._sessions, self.handlers) if broker.roles.is_elected else None
        )

    def _disconnected(self, connection: Connection) -> None:
        if session := self._sessions.pop(connection, None):
            self._core.disconnected(session.channel)

    def dispatcher(self, is_vip: bool = False) -> Dispatcher:
        """For one listening port. The VIP port keeps pulls out, as on Apache."""
        own = self.handlers.without(PULLS) if is_vip else self.handlers
        handlers = ForwardingHandlers(self.forwarder, own) if self.forwarder else own
        files = self._core.access.enforced
        return Guard(files, handlers, self._sessions.sign_in) if files else handlers
