"""What the permanent parts of a broker ask of its present role, without knowing which that is."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.derived.queues import QueueKey
from txrocket.store.retention import Keeper

if TYPE_CHECKING:
    from txrocket.broker.popping.ledger import Ledger
    from txrocket.broker.tables.admin import TableAdmin
    from txrocket.broker.tables.locks import Locks
    from txrocket.broker.write_services import WriteServices


class Term(Keeper):
    """One stretch of time in one role, with all that only this role does.

    A term is built when the role is taken and thrown away when it ends, so nothing of one reaches
    the next except through the store and the tables. Callers ask for the current term at each
    request, and keep none.

    This base is the time between two roles: reads go on, and every change is refused.
    """

    # Whether `writes` gives its services.
    takes_writes = False

    def __init__(self, refusal: str) -> None:
        self._refusal = refusal

    @property
    def has_whole_log(self) -> bool:
        """Whether an offset outside a queue is surely wrong, and not one that the master has."""
        return False

    def start(self) -> None:
        pass

    async def stop(self, reason: str) -> None:
        """Take no more work, refusing it for `reason`, and finish what has been begun."""

    def writes(self) -> "WriteServices":
        """The services that store messages. This and the next two may raise StoreUnavailable."""
        raise StoreUnavailable(self._refusal)

    def table_admin(self) -> "TableAdmin":
        raise StoreUnavailable(self._refusal)

    def locks(self) -> "Locks":
        raise StoreUnavailable(self._refusal)

    def provide_group(self, name: str) -> None:
        """Create it on its first use, if that is for this broker to do."""

    def provide_topic(self, name: str, queues: int, sys_flag: int = 0) -> None:
        """Create it on its first use, if that is for this broker to do."""

    def commit_offset(self, group: str, key: QueueKey, offset: int) -> None:
        raise StoreUnavailable(self._refusal)

    async def before_telling_offset(self, group: str, key: QueueKey) -> None:
        """Return when the group may be told its stored offset, from which it will then read."""

    def admit_pull(self, group: str, key: QueueKey, offset: int, commit: int | None) -> int | None:
        """Take a pull's own commit, if any, and return where to send it if not to `offset`."""
        return None

    def is_popping(self, group: str, topic: str) -> bool:
        return False

    def ledgers_of(self, group: str, topic: str) -> Mapping[int, "Ledger"]:
        """What it has in flight, by queue id. Only a master knows."""
        return {}

    def check_readable(self) -> None:
        """Raise StoreUnavailable if the log is not fit to be pulled from."""

    @property
    def complaint(self) -> str | None:
        """What keeps it from doing its job, if anything."""
        return None

    @property
    def unreadiness(self) -> str | None:
        """What keeps it from serving clients in its role, if anything."""
        return self.complaint or (None if self.takes_writes else self._refusal)

    def replica_lags(self) -> dict[str, int]:
        """The bytes of the log that each slave has not confirmed, by its address."""
        return {}


CurrentTerm = Callable[[], Term]
