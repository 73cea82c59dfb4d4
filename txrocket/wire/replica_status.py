"""What a broker says of its replica set, to operators and to the other members."""

from typing import Literal

from msgspec import field

from txrocket.wire.bodies import Body


class MemberStatus(Body):
    address: str
    is_in_sync: bool
    # Only a master knows this, and only of itself and of those that are connected to it.
    lag_bytes: int | None = None


class ReplicaStatus(Body):
    """One broker's view. The master's is the one to show, if there is a master."""

    broker_name: str
    address: str
    role: Literal["master", "replica", "none"]
    is_elected: bool  # or else the roles are static
    is_serving: bool  # whether it is the master and takes sends
    epoch: int  # the highest that it knows of
    log_end: int
    committed_end: int
    master: str | None = None  # its address, as far as this broker knows; it may be dead
    # With itself. A static slave knows of no others.
    members: list[MemberStatus] = field(default_factory=list)
    complaint: str | None = None  # what keeps it from doing its part, and what to do about that

    # The rest is for elected sets.
    set_id: str = ""
    member_id: str = ""
    swap_count: int = 0  # of the newest value of the set that it knows of
    min_in_sync: int = 1
    # Of two logs, the one with the greater (log_epoch, log_end) has more of what was committed.
    log_epoch: int = 0
    is_in_sync: bool = False
    may_have_lost: bool = False  # confirmed bytes, so that it does not stand in elections
    can_stand: bool = False
    # At least this much was committed, whether or not this broker has it.
    known_committed_end: int = 0
    elector_complaint: str | None = None
    elections_seen: int = 0  # since it started
    epoch_began_ms: int = 0
