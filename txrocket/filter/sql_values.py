"""How SQL92 filters compare values. Properties are text, and take the type of what they meet."""

import math
import re

# None is SQL's unknown.
Value = str | int | float | bool | None

INT32 = range(-(2**31), 2**31)
INT64 = range(-(2**63), 2**63)

_WHOLE = re.compile(r"([+-]?)0*(\d{1,19})")
_REAL = re.compile(
    r"[\0- ]*(?:(?P<word>[+-]?(?:NaN|Infinity))"
    r"|(?:(?P<decimal>[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    r"|(?P<hex>[+-]?0[xX](?:[0-9a-fA-F]+(?:\.[0-9a-fA-F]*)?|\.[0-9a-fA-F]+)[pP][+-]?[0-9]+))[fFdD]?"
    r")[\0- ]*"
)


class Long(int):
    """A literal too large for 32 bits. Only beside one may a property be that large."""


class Incomparable(Exception):
    """A property cannot be read as the type that it is compared with, which selects nothing."""


def compare(left: Value, right: Value) -> int:
    """Below, at or above zero. Two texts are compared as numbers."""
    if isinstance(left, str):
        left = _read_like(right, left)
    if isinstance(right, str):
        if isinstance(left, bool):
            raise Incomparable
        right = _read_like(left, right)
    if left is None or right is None or isinstance(left, bool) != isinstance(right, bool):
        return -1
    if isinstance(left, float) or isinstance(right, float):
        left_rank, right_rank = _rank(float(left)), _rank(float(right))
        return (left_rank > right_rank) - (left_rank < right_rank)
    return left - right


def _rank(number: float) -> tuple[float, float]:
    """Java orders all doubles: -0.0 below 0.0, and NaN above all and equal to itself."""
    return (math.inf, 2) if math.isnan(number) else (number, math.copysign(1, number))


def _read_like(model: Value, text: str) -> int | float:
    if isinstance(model, bool):
        return text.lower() == "true"
    if isinstance(model, int):
        whole = _WHOLE.fullmatch(text)
        number = int(whole[1] + whole[2]) if whole else None
        if number is None or number not in (INT64 if isinstance(model, Long) else INT32):
            raise Incomparable
        return number
    real = _REAL.fullmatch(text)
    if real is None:
        raise Incomparable
    if not real["hex"]:
        return float(real["decimal"] or real["word"])
    try:
        return float.fromhex(real["hex"])
    except OverflowError:
        return -math.inf if real["hex"].startswith("-") else math.inf
