"""The loops that run for every message: compiled where that was possible, and else in Python."""

import importlib
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from txrocket.loops import plain as loops

__all__ = ["loops"]

if not (TYPE_CHECKING or os.environ.get("TXROCKET_PURE_PYTHON")):
    with suppress(ImportError):
        loops = importlib.import_module("txrocket.loops.compiled")
