"""All that differs between operating systems, chosen once, as this is imported.

`SYSTEM` is for the process. Its files are in `files.py`, which only `runtime/disk.py` imports.
"""

import sys
from typing import Final

from txrocket.runtime.platforms.system import System

if sys.platform == "linux":
    from txrocket.runtime.platforms.linux import Linux as _System
elif sys.platform == "darwin":
    from txrocket.runtime.platforms.macos import MacOs as _System
elif sys.platform == "win32":
    from txrocket.runtime.platforms.windows import Windows as _System
else:
    from txrocket.runtime.platforms.posix import Posix as _System

SYSTEM: Final[System] = _System()
