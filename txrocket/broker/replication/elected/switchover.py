"""A master's handing its role to another member, with no send lost or failed."""

from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from txrocket._errors import RocketError
from txrocket.broker.replication.elected.master_term import ElectedMasterTerm
from txrocket.broker.replication.elected.peers import Peers
from txrocket.runtime.errors import StoreUnavailable
from txrocket.wire import requests
from txrocket.wire.errors import BadRequest, quoted

TAKE_OVER_S: Final = 2
_SERVE_S: Final = 3
_LOOK_S: Final = 0.02


def choose_successor(term: ElectedMasterTerm, wanted: str | None) -> str:
    value = term.quorum.value
    fit = {
        replica.stream.address: replica.confirmed_end
        for member_id, replica in term.quorum.replicas.items()
        if member_id in value.in_sync and replica.keeps_up and not replica.is_leaving
        if replica.stream and replica.stream.progress.is_ready
    }
    if wanted in fit:
        return wanted
    if wanted is None and fit:
        return max(fit, key=fit.__getitem__)
    if wanted == value.master_address:
        raise BadRequest(f"{wanted} is the master already")
    problem = f"{quoted(wanted)} is not a replica" if wanted else "there is no replica"
    raise BadRequest(f"{problem} that is in sync; see `txrocket replicas`")


async def pass_role(term: ElectedMasterTerm, peers: Peers, successor: str) -> None:
    """The successor makes the swap, as in any election, so going on after a failure is safe."""
    try:
        await term.hold()
        await peers.ask(successor, requests.TakeOver(), TAKE_OVER_S)
    except RocketError as error:
        await term.quorum.check()
        if not term.quorum.is_deposed:
            term.resume()
            raise StoreUnavailable(f"{successor} has not taken over: {error}") from None
    else:
        term.quorum.note_deposed()


async def see_it_serve(clock: IReactorTime, peers: Peers, successor: str) -> None:
    deadline_s, status = clock.seconds() + _SERVE_S, None
    while clock.seconds() < deadline_s:
        if (status := await peers.status(successor)) and status.is_serving:
            return
        await deferLater(clock, _LOOK_S)
    cause = status.complaint if status else "it does not answer"
    raise StoreUnavailable(f"the role was given up, but {successor} does not serve: {cause}")
