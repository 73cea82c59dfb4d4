"""What the doctor reports."""

from typing import NamedTuple


class Finding(NamedTuple):
    kind: str
    subject: str
    problem: str
    cure: str
