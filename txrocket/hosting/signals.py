"""Turns SIGINT and SIGTERM into one request to stop, for the entry points that own their process.

Twisted's handlers exist only once the reactor runs, and each signal makes them stop it again,
which raises. So the signals are blocked instead, and a thread takes the first that arrives. A
second may hurry the stop, and later ones stay pending until the process ends.
"""

import signal
import threading
from collections.abc import Callable

from txrocket.runtime.platforms import SYSTEM


def hold_stop_signals() -> None:
    """Keep them pending from now on. Call it before any thread is started.

    Threads and child processes inherit this, so a child is safe while it is still importing, and
    has to call `on_first_stop_signal` to be stoppable.
    """
    SYSTEM.hold_signals(_stop_signals())


def on_first_stop_signal(
    action: Callable[[int], object], on_second: Callable[[], object] | None = None
) -> None:
    """Call `action` once, in another thread, with the first signal that was or will be held."""
    hold_stop_signals()
    wanted = _stop_signals()

    def listen() -> None:
        action(SYSTEM.take_signal(wanted))
        if on_second:
            SYSTEM.take_signal(wanted)
            on_second()

    threading.Thread(target=listen, name="txrocket-signals", daemon=True).start()


def _stop_signals() -> set[signal.Signals]:
    """Without SIGINT if that is ignored, as in a shell's background job."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        return {signal.SIGTERM}
    return {signal.SIGINT, signal.SIGTERM}
