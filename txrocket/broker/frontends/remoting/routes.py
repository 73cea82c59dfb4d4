"""Handlers that are given a session in place of a connection."""

from collections.abc import Callable
from typing import TypeVar

from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.sessions import Sessions
from txrocket.remoting.dispatch import Handlers, Outcome
from txrocket.wire.frames import Command
from txrocket.wire.requests import Request

_R = TypeVar("_R", bound=Request)

# It takes a request's header, who sent it, and its frame for the body and the sender's version.
Handler = Callable[[_R, ClientSession, Command], Outcome]


class Routes:
    def __init__(self, handlers: Handlers, sessions: Sessions) -> None:
        self.handlers = handlers
        self.sessions = sessions

    def add(self, kind: type[_R], handler: Handler[_R]) -> None:
        """For a handler that passes the session on to a service, which checks its rights."""
        sessions = self.sessions
        self.handlers.add(
            kind, lambda request, call: handler(request, sessions[call.connection], call.command)
        )

    def add_for_admins(self, kind: type[_R], handler: Handler[_R]) -> None:
        """For what only this protocol offers, and so has no service."""

        def checked(request: _R, session: ClientSession, command: Command) -> Outcome:
            session.require_admin()
            return handler(request, session, command)

        self.add(kind, checked)
