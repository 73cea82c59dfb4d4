"""A test of a message's properties, in the form that the inner loops take."""

from collections.abc import Callable
from typing import NamedTuple

# Any whole number of fewer digits fits in 32 bits, and so means the same beside any other.
INT32_DIGITS = 10

# A property that a message must have to pass, with the texts that it may be, or with the range that
# it must lie in if it is written in fewer than INT32_DIGITS digits.
Requirement = tuple[str, frozenset[str] | range]


class PropertyTest(NamedTuple):
    passes: Callable[[dict[str, str]], bool]
    names: tuple[str, ...]  # of all that it looks at
    requirements: tuple[Requirement, ...] = ()  # by which most are turned away without asking it
