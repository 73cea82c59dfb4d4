"""The reactor of a private thread on Windows."""

from twisted.internet.selectreactor import SelectReactor


class WindowsReactor(SelectReactor):
    def wakeUp(self) -> None:
        """It may obey `stop` and close its waker before the thread that asked has woken it."""
        try:
            super().wakeUp()
        except OSError:
            if self.running:
                raise
