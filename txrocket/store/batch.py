"""What is handed to `Writer.append`."""

from collections.abc import Sequence

from txrocket.wire.records import Record


class RecordBatch:
    """Records that go into the log together: all of them with one write, or none.

    They are kept in the runs in which they were added, as the compiled loops hand over a run
    that is encoded already. Once appended, each record shows its offsets and its store time.
    """

    __slots__ = ("begins_file", "is_new", "runs")

    def __init__(
        self, records: Sequence[Record] = (), *, is_new: bool = False, begins_file: bool = False
    ) -> None:
        """`is_new` is for what clients send, which a nearly full disk refuses. The broker's own
        copies are of messages already acknowledged, and storing them is what lets old files go.

        `begins_file` closes the log's current file early, so that it can expire.
        """
        self.runs: list[Sequence[Record]] = [records] if records else []
        self.is_new = is_new
        self.begins_file = begins_file

    def add(self, records: Sequence[Record]) -> None:
        self.runs.append(records)
