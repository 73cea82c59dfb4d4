"""The requests of replicas, and of operators about a replica set."""

from typing import cast

from txrocket.broker.broker import Broker
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.frontends.remoting.sessions import RemotingChannel
from txrocket.remoting.connection import Connection
from txrocket.wire import fastjson, requests
from txrocket.wire.frames import Command, response


class ReplicaSetRequests:
    def __init__(self, broker: Broker) -> None:
        self._roles = broker.roles

    def serve(self, routes: Routes) -> None:
        routes.add_for_admins(requests.GetReplicaStatus, self._status)
        routes.add_for_admins(requests.HandOver, self._hand_over)
        routes.add_for_admins(requests.TakeOver, self._take_over)
        routes.add_for_admins(requests.Follow, self._follow)
        routes.add_for_admins(requests.GetLocks, self._locks)
        routes.add_for_admins(requests.TakeProgress, self._take_progress)

    def _status(self, *_: object) -> Command:
        return response(fastjson.encode(self._roles.status()))

    async def _hand_over(self, request: requests.HandOver, *_: object) -> Command:
        return response(master=await self._roles.hand_over(request.to))

    async def _take_over(self, request: requests.TakeOver, *_: object) -> Command:
        await self._roles.take_over(request.force)
        return response()

    def _follow(self, request: requests.Follow, session: ClientSession, _: Command) -> Command:
        return response(fastjson.encode(self._roles.greet(request, _connection(session))))

    def _locks(self, request: requests.GetLocks, session: ClientSession, _: Command) -> Command:
        page = self._roles.stream_of(_connection(session)).locks(request.first)
        return response(fastjson.encode(page), logEnd=None if page else self._roles.note_tables())

    def _take_progress(self, _: object, session: ClientSession, command: Command) -> Command:
        self._roles.stream_of(_connection(session)).take_progress(command.body)
        return response()


def _connection(session: ClientSession) -> Connection:
    return cast(RemotingChannel, session.channel).connection
