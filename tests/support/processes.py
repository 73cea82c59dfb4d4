"""Starting, stopping and interrupting processes, on any system."""

import signal
import subprocess
import sys
import threading

from txrocket.runtime.platforms import SYSTEM

IS_WINDOWS = sys.platform == "win32"
_IS_LIKE_WINDOWS = type(SYSTEM).__name__ == "Windows"  # also under its stand-in
CAN_FORK = not _IS_LIKE_WINDOWS


def start(*arguments, **keywords):
    # Windows sends Ctrl-Break to a whole group, so the command gets one of its own.
    flags = subprocess.CREATE_NEW_PROCESS_GROUP if IS_WINDOWS else 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "txrocket", *map(str, arguments)]
    return subprocess.Popen(command, creationflags=flags, **pipes, **keywords)


def ask_to_stop(process):
    process.send_signal(signal.CTRL_BREAK_EVENT if IS_WINDOWS else signal.SIGTERM)


def press_ctrl_c():
    """Call it in a thread. Windows only flags it to the main one, and interrupts no wait."""
    if _IS_LIKE_WINDOWS:
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
