"""Finds the whole records in another broker's log as it arrives, cut at any byte."""

from txrocket.loops import loops
from txrocket.store.log.commit_log import END_MAGIC, END_MARK
from txrocket.store.log.scan import MAX_RECORD_BYTES
from txrocket.wire.errors import Malformed
from txrocket.wire.records import MAGIC, MIN_RECORD_BYTES, Record

Copy = tuple[Record, bytes]


class Assembler:
    def __init__(self, position: int, file_bytes: int) -> None:
        self._file_bytes = file_bytes
        self._position = position  # of the next record, which may lie beyond a file's blank end
        self._partial = bytearray()
        self.received_end = position

    def feed(self, data: bytes, copies: list[Copy]) -> None:
        """Add to `copies` the records that `data` completes, up to any that raises Malformed."""
        partial = self._partial
        partial += data[max(self._position - self.received_end, 0) :]
        self.received_end += len(data)
        while len(partial) >= END_MARK.size:
            room = self._file_bytes - self._position % self._file_bytes
            size = loops.cut_records(partial, self._position, room - END_MARK.size, copies)
            if not (size := size or self._blank_bytes(room)):
                return
            del partial[:size]
            self._position += size

    def _blank_bytes(self, room: int) -> int:
        """Where no good record is next: the rest of a file that ends here, or 0 to wait."""
        size, magic = END_MARK.unpack_from(self._partial)
        if magic == END_MAGIC:
            if size != room:
                raise Malformed(
                    f"the master's log files end at offset {self._position + size}, and ours "
                    "do not; give both brokers the same mappedFileSizeCommitLog"
                )
            return room
        if magic != MAGIC or not MIN_RECORD_BYTES < size <= MAX_RECORD_BYTES:
            raise damage_at(self._position)
        if size + END_MARK.size > room:
            raise Malformed(
                f"the record at log offset {self._position} crosses the end of our file; "
                "give both brokers the same mappedFileSizeCommitLog"
            )
        if size <= len(self._partial):
            raise damage_at(self._position)
        return 0


def damage_at(log_offset: int) -> Malformed:
    return Malformed(
        f"the master's log is damaged at offset {log_offset}; stop the master and run "
        "`txrocket store repair` on its store"
    )
