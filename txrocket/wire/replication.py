"""The replication protocol: a slave reports where its log ends, and a master sends what follows."""

import struct
from typing import Final

from txrocket.wire.errors import Malformed

REPORT: Final = struct.Struct(">q")
# A log offset and a count of bytes. With no bytes, it is a heartbeat.
CHUNK_HEAD: Final = struct.Struct(">qi")
# With its head, a chunk must fit in an Apache slave's buffer.
MAX_CHUNK_BYTES: Final = 4 * 1024 * 1024 - CHUNK_HEAD.size


def encode_chunks(log_offset: int, data: bytes | memoryview, chunk_bytes: int) -> bytes:
    parts: list[bytes | memoryview] = []
    for at in range(0, len(data), chunk_bytes):
        chunk = data[at : at + chunk_bytes]
        parts += CHUNK_HEAD.pack(log_offset + at, len(chunk)), chunk
    return b"".join(parts)


class ChunkDecoder:
    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The log offset and bytes of each chunk that `data` completes."""
        data, chunks, start = self._partial + data, [], 0
        while len(data) - start >= CHUNK_HEAD.size:
            log_offset, size = CHUNK_HEAD.unpack_from(data, start)
            if log_offset < 0 or not 0 <= size <= MAX_CHUNK_BYTES:
                raise Malformed(f"a chunk claims {size} bytes at log offset {log_offset}")
            end = start + CHUNK_HEAD.size + size
            if end > len(data):
                break
            chunks.append((log_offset, data[end - size : end]))
            start = end
        self._partial = data[start:]
        return chunks
