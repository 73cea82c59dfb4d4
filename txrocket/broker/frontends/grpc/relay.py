"""Passes a call on to the broker that has to serve it, over remoting."""

from typing import Final

from twisted.internet.task import deferLater

from txrocket._errors import RocketError
from txrocket.access.accounts import PUB
from txrocket.broker.broker import Broker
from txrocket.broker.frontends.grpc.call import Call, topic_name
from txrocket.broker.frontends.remoting.forwarding.line import HOLD_S
from txrocket.broker.frontends.remoting.forwarding.proxy import Proxy
from txrocket.remoting.pool import server_pool
from txrocket.runtime.errors import StoreUnavailable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import quoted
from txrocket.wire.forwarding import NOT_SERVED, RelayedCall
from txrocket.wire.frames import Command
from txrocket.wire.names import MASTER_ID

_CONNECT_S: Final = 1
_ANSWER_S: Final = 5
_RETRY_S: Final = 0.02


class Relay:
    """The SDKs keep a route for 30 s, so calls go on reaching a former master. And they send each
    recall to their access point, whichever broker has the message.

    The other broker checks the client's rights. Each method returns its framed replies.
    """

    def __init__(self, broker: Broker) -> None:
        self._clock = broker.core.machine.clock
        self._roles = broker.roles
        self._registrar = broker.registrar
        self.proxy = Proxy(broker.core)
        self.pool = server_pool(broker.network, broker.core.config)

    async def to_master(self, call: Call) -> bytes | None:
        """None if this broker has come to be the master meanwhile."""
        give_up_s = self._clock.seconds() + HOLD_S
        while master := await self._roles.find_master():
            if not call.is_wanted:
                raise StoreUnavailable("the call was over before a master was found")
            try:
                return await self._ask(master, call)
            except _NotServed as error:
                if self._clock.seconds() > give_up_s:
                    raise StoreUnavailable(str(error)) from None
            await deferLater(self._clock, _RETRY_S)
        return None

    async def to_broker(self, name: str, call: Call) -> bytes:
        call.session.require_topic(topic := topic_name(call.request.topic), PUB)
        route = await self._registrar.route_of(topic)
        for data in route.broker_datas if route else ():
            if data.broker_name == name and MASTER_ID in data.broker_addrs:
                return await self._ask(data.broker_addrs[MASTER_ID], call)
        raise StoreUnavailable(f"no master of {quoted(name)} has topic {topic} at present")

    async def _ask(self, address: str, call: Call) -> bytes:
        try:
            link = await self.pool.connect(address, _CONNECT_S)
        except RocketError as error:
            raise _NotServed(str(error)) from None
        envelope = RelayedCall(call.method, call.client_id).command(
            call.request.SerializeToString()
        )
        signed = self.proxy.copy_for_master(call.session, call.born_host, envelope)
        reply = await link.request(signed, _ANSWER_S)
        if NOT_SERVED in reply.fields:
            raise _NotServed(f"{address} does not serve as the master at present")
        if reply.code != ResponseCode.SUCCESS:
            raise StoreUnavailable(f"{address} refuses calls from this broker: {reply.remark}")
        return reply.body


class _NotServed(RocketError):
    """Nothing has been done, so the call may be passed on again."""


def not_served() -> Command:
    return Command(ResponseCode.SERVICE_NOT_AVAILABLE.value, {NOT_SERVED: "true"})
