"""What an election needs of etcd, or of whatever stands in for it."""

from collections.abc import Awaitable
from typing import NamedTuple

from zope.interface import Interface

from txrocket._errors import RocketError


class ElectorUnavailable(RocketError):
    """It did not answer, or refused. A change may still take effect, now or at any later time."""


class Reading(NamedTuple):
    value: bytes | None  # None if the set has none
    revision: int  # differs after every swap, even for the same value; 0 without a value


class IElector(Interface):
    """One replica set's value, and leases. It knows nothing of what the value means.

    Calls may overlap. Each ends within about two seconds, if need be with ElectorUnavailable.
    """

    def read() -> Awaitable[Reading]:
        """Never older than a swap that ended before this call began."""

    def swap(expected: Reading, value: bytes) -> Awaitable[Reading]:
        """Store `value` if both the revision and the value are as expected. Return what is there
        afterwards, whoever stored it.
        """

    def grant_lease(seconds: int) -> Awaitable[int]:
        """The id of a new lease, which is never 0."""

    def renew_lease(lease: int) -> Awaitable[bool]:
        """False if it has ended."""

    def has_lease(lease: int) -> Awaitable[bool]:
        """Whether it has been neither revoked nor left to run out."""

    def revoke_lease(lease: int) -> Awaitable[None]:
        """It may have ended already."""

    def close() -> Awaitable[None]:
        """Calls that are open fail."""
