"""Lists of IP addresses, in the patterns of Apache's ACL files or as CIDR networks."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Final

_EXPECTED: Final = (
    "an IP address, a network, or a pattern such as 10.1.*.*, 10.1.2.5-20 or 10.1.2.{3,4}"
)
_COMMA_OUTSIDE_BRACES: Final = re.compile(r"[,;](?![^{]*\})")

# The IP version, and the first and last address.
_Span = tuple[int, int, int]


def split_patterns(text: str) -> list[str]:
    return [part.strip() for part in _COMMA_OUTSIDE_BRACES.split(text) if part.strip()]


class AddressList:
    """Raises ValueError for a pattern that it cannot read."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._patterns = [pattern for text in texts for pattern in split_patterns(text)]
        self._spans = [span for pattern in self._patterns for span in _spans(pattern)]

    def __bool__(self) -> bool:
        return bool(self._spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AddressList) and self._spans == other._spans

    def __str__(self) -> str:
        return ",".join(self._patterns)

    def __contains__(self, ip: str) -> bool:
        if not self._spans:
            return False
        version, number = _number(ip)
        return any(its == version and first <= number <= last for its, first, last in self._spans)


@lru_cache(maxsize=4096)
def _number(ip: str) -> tuple[int, int]:
    address = ipaddress.ip_address(ip)
    return address.version, int(address)


def _spans(pattern: str) -> list[_Span]:
    if pattern in ("*", "*.*.*.*", "*:*:*:*:*:*:*:*"):
        return [(4, 0, 2**32 - 1), (6, 0, 2**128 - 1)]
    with suppress(ValueError):
        if choice := re.fullmatch(r"(.*[.:])\{([^{}]+)\}", pattern):
            return [_between(choice[1] + last.strip()) for last in choice[2].split(",")]
        if "/" in pattern:
            network = ipaddress.ip_network(pattern)
            return [(network.version, int(network[0]), int(network[-1]))]
        return [_range(pattern)]
    raise ValueError(_EXPECTED)


def _range(pattern: str) -> _Span:
    separator, top, length = (":", "ffff", 8) if ":" in pattern else (".", "255", 4)
    parts = pattern.split(separator)
    varying = next((n for n, part in enumerate(parts) if part == "*" or "-" in part), None)
    if varying is None:
        return _between(pattern)
    if "::" not in pattern and (parts[-1] == "*" or separator == ":"):
        parts += ["*"] * (length - len(parts))
    # Apache would ignore what follows, and so let in more than the pattern seems to.
    if set(parts[varying + 1 :]) - {"*"}:
        raise ValueError
    bounds = [("0", top) if part == "*" else part.split("-", 1) for part in parts]
    return _between(*(separator.join(bound[end] for bound in bounds) for end in (0, -1)))


def _between(first: str, last: str | None = None) -> _Span:
    (version, low), (_, high) = _number(first), _number(last or first)
    if low > high:
        raise ValueError
    return version, low, high
