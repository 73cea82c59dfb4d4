"""With this folder in PYTHONPATH, STAND_IN=macos or windows makes Linux look so to txrocket.

Python imports this as it starts, so child processes are covered too.
"""

import importlib
import os

from disguise import show_to_txrocket

show_to_txrocket(importlib.import_module(f"like_{os.environ['STAND_IN']}").MODULES)
