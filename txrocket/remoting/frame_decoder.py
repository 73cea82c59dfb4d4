"""Cuts a byte stream into commands, however the bytes arrive."""

from txrocket.loops import loops
from txrocket.wire.frames import PREFIX, Command


class FrameDecoder:
    def __init__(self) -> None:
        self.partial = bytearray()
        self.needed = 0  # the size of the frame that `partial` begins

    def feed(self, data: bytes) -> list[Command]:
        """The frames that `data` completes. After Malformed the stream is unusable."""
        commands: list[Command] = []
        data = self.after_partial(data)
        self.keep(data, loops.cut_frames(data, commands))
        return commands

    def after_partial(self, data: bytes) -> bytes:
        """`data` with what was kept in front of it, or nothing if that is no whole frame yet."""
        if not self.partial:
            return data
        if len(self.partial) + len(data) < self.needed:
            self.partial += data
            return b""
        data, self.partial = b"".join((self.partial, data)), bytearray()
        return data

    def keep(self, data: bytes, start: int) -> None:
        """What is left from `start` on, which is less than a frame."""
        if start < len(data):
            self.partial += memoryview(data)[start:]
            has_prefix = len(self.partial) >= PREFIX.size
            self.needed = PREFIX.unpack_from(self.partial)[0] + 4 if has_prefix else PREFIX.size
