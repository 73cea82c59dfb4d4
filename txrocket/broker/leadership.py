"""What front ends may ask about which broker of this name is the master."""

from abc import ABC, abstractmethod

from txrocket.wire.replica_status import ReplicaStatus


class Leadership(ABC):
    """It lasts as long as the broker, through all of its terms."""

    # Whether the master is elected. If not, only `status` and `is_serving` are of use.
    is_elected = False
    # When it last ceased to be the elected master. Clients may keep routes from before that.
    was_master_s = float("-inf")

    @property
    @abstractmethod
    def is_serving(self) -> bool:
        """Whether this broker is the master and takes sends now. It is cheap to ask."""

    @abstractmethod
    def status(self) -> ReplicaStatus: ...

    @abstractmethod
    async def find_master(self) -> str | None:
        """The address of the member to pass a request on to, or None if this broker serves it.

        While the role is changing hands this waits, though less long than a client does. Waiters
        go on in the order in which they came. Raises StoreUnavailable with the cause if nobody
        serves by then, or at once if this master has too few members in sync.
        """

    @abstractmethod
    async def hand_over(self, address: str | None) -> str:
        """As master, have that member or else the fittest take over. Returns its address once it
        serves. Raises a Refusal that names the cause, and this broker then goes on as master.
        """

    @abstractmethod
    async def take_over(self, force: bool) -> None:
        """Become the master, or raise a Refusal that names the cause.

        `force` does so whatever the set's value says, and makes this log the one that counts.
        """

    @abstractmethod
    async def retire(self) -> bool:
        """The first step of a stop: hand the role over if it can, and leave the members in sync.

        It never stands again, but goes on copying and `find_master` goes on working. Returns
        whether another member is the master. It takes a few seconds at most, and never raises.
        """
