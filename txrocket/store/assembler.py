"""Finds the whole records in another broker's log as it arrives, cut at any byte."""

from txrocket._loops import loops
from txrocket.store.log import END_MAGIC, END_MARK
from txrocket.store.scan import MAX_RECORD_BYTES
from txrocket.wire.errors import Malformed
from txrocket.wire.names import is_topic_name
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
            size, magic = END_MARK.unpack_from(partial)
            room = self._file_bytes - self._position % self._file_bytes
            if magic == END_MAGIC:
                if size != room:
                    raise Malformed(
                        f"the master's log files end at offset {self._position + size}, and ours "
                        "do not; give both brokers the same mappedFileSizeCommitLog"
                    )
            elif magic != MAGIC or not MIN_RECORD_BYTES < size <= MAX_RECORD_BYTES:
                raise damage_at(self._position)
            elif size + END_MARK.size > room:
                raise Malformed(
                    f"the record at log offset {self._position} crosses the end of our file; "
                    "give both brokers the same mappedFileSizeCommitLog"
                )
            elif size > len(partial):
                return
            else:
                copies.append(self._checked(bytes(partial[:size])))
            del partial[:size]
            self._position += size

    def _checked(self, data: bytes) -> Copy:
        if loops.is_intact(data, self._position):
            record = loops.decode_record(data)
            if is_topic_name(record.topic) and min(record.queue_id, record.queue_offset) >= 0:
                return record, data
        raise damage_at(self._position)


def damage_at(log_offset: int) -> Malformed:
    return Malformed(
        f"the master's log is damaged at offset {log_offset}; stop the master and run "
        "`txrocket store repair` on its store"
    )
