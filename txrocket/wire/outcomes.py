"""How a transaction had ended, as txrocket's broker tells whoever decides it too late."""

from enum import Enum
from typing import Final

OUTCOME_FIELD: Final = "outcome"


class Outcome(Enum):
    COMMITTED = "committed"
    ROLLED_BACK = "rolled back"
    GIVEN_UP = "given up"  # after too many checks
    DROPPED = "dropped"  # with its topic, or as it was damaged
    LOST = "lost"  # the broker has no such half message, as after a restored backup

    @classmethod
    def named(cls, text: str | None) -> "Outcome | None":
        return next((each for each in cls if each.value == text), None)

    def contradicts(self, commits: bool) -> bool:
        return commits != (self is Outcome.COMMITTED)
