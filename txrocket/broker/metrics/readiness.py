"""Whether a broker serves clients in its role, so that a rolling restart may go on to the next."""

from txrocket.broker.broker import Broker
from txrocket.wire.codes import Perm


def unreadiness(broker: Broker) -> str | None:
    """Why it is not ready, if it is not."""
    core, roles = broker.core, broker.roles
    if core.store.trouble:
        return core.store.trouble
    if roles.is_elected:
        status = roles.status()
        if status.complaint:
            return status.complaint
        if status.is_in_sync and status.may_have_lost:
            return "this member may have lost what it confirmed, and has not yet caught up"
    if roles.is_serving and not core.config.permission & Perm.WRITE:
        return f"routes offer this master no sends, as brokerPermission is {core.config.permission}"
    return broker.current_term().unreadiness or broker.registrar.complaint
