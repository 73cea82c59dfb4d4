"""How much older than their timestamps records count as. Only the test kit makes any so."""


class Aging:
    def __init__(self) -> None:
        self._extra_ms_below: dict[int, int] = {}  # by log offset

    def add(self, log_end: int, ms: int) -> None:
        self._extra_ms_below[log_end] = self._extra_ms_below.get(log_end, 0) + ms

    def stretch(self, log_end: int, new_end: int) -> None:
        """Make the records from `log_end` to `new_end` as old as the one before them."""
        self.add(new_end, self._extra_ms_below.pop(log_end, 0))

    def extra_ms(self, log_offset: int) -> int:
        if not self._extra_ms_below:
            return 0
        return sum(ms for end, ms in self._extra_ms_below.items() if log_offset < end)
