"""Folder names for topics that Windows would refuse: `a|b`, and devices such as `CON`.

They are spelt with characters of Unicode's private area, which no topic has.
"""

import re
from pathlib import Path
from typing import Final

_BAR: Final = "\uf07c"
_NO_DEVICE: Final = "\uf000"
_DEVICE: Final = re.compile(r"CON|PRN|AUX|NUL|COM\d|LPT\d", re.IGNORECASE)


def on_disk(path: Path) -> Path:
    return Path(*map(_spelt, path.parts))


def _spelt(name: str) -> str:
    return name + _NO_DEVICE if _DEVICE.fullmatch(name) else name.replace("|", _BAR)


def as_given(name_on_disk: str) -> str:
    return name_on_disk.removesuffix(_NO_DEVICE).replace(_BAR, "|")
