"""Starting, stopping and interrupting processes, on any system."""

import gc
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from txrocket.runtime.platforms import SYSTEM

IS_WINDOWS = sys.platform == "win32"
_IS_LIKE_WINDOWS = type(SYSTEM).__name__ == "Windows"  # also under its stand-in
CAN_FORK = not _IS_LIKE_WINDOWS
_CTRL_C_AT_ITS_CONSOLE = """
import sys, win32api, win32console
win32console.AttachConsole(int(sys.argv[1]))
win32api.SetConsoleCtrlHandler(None, True)
win32console.GenerateConsoleCtrlEvent(win32console.CTRL_C_EVENT, 0)
"""


def start(*arguments, **keywords):
    flags = subprocess.CREATE_NO_WINDOW if IS_WINDOWS else 0  # a console of its own
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "txrocket", *map(str, arguments)]
    return subprocess.Popen(command, creationflags=flags, **pipes | keywords)


@contextmanager
def running_up(*options):
    """Gives the ready line of `txrocket up` on free ports, and checks that it ends cleanly."""
    process = start("up", "--json", "--port=0", "--broker-port=0", *options)
    with process, ThreadPoolExecutor(1) as thread:
        log = thread.submit(process.stderr.read)  # or it would fill its pipe, of 4 KiB on Windows
        line = process.stdout.readline()
        assert line, log.result()
        try:
            yield json.loads(line)
        finally:
            ask_to_stop(process)
        assert (process.wait(), "Traceback" in log.result()) == (0, False), log.result()


def ask_to_stop(process):
    if IS_WINDOWS:
        command = [sys.executable, "-c", _CTRL_C_AT_ITS_CONSOLE, str(process.pid)]
        subprocess.run(command, creationflags=subprocess.DETACHED_PROCESS, check=True)
    else:
        process.terminate()


def press_ctrl_c():
    """Call it in a thread. Windows only flags it to the main one, and interrupts no wait."""
    if _IS_LIKE_WINDOWS:
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def open_file_count():
    """Of this process, sockets included."""
    if not IS_WINDOWS:
        return len(os.listdir("/dev/fd"))
    # Windows lists neither, so the objects that hold them are counted.
    objects = gc.get_objects()
    files = sum(not each.closed for each in objects if type(each) is io.FileIO)
    return files + sum(each.fileno() >= 0 for each in objects if type(each) is socket.socket)
