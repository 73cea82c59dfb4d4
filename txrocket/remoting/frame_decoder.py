"""Cuts a byte stream into commands, however the bytes arrive."""

from txrocket.loops import loops
from txrocket.wire.frames import PREFIX, Command


class FrameDecoder:
    def __init__(self) -> None:
        self.partial = bytearray()
        self.needed = 0  # the size of the frame that `partial` begins

    def feed(self, data: bytes, commands: list[Command] | None = None) -> list[Command]:
        """The frames that `data` completes, added to `commands` if that is given.

        After Malformed the stream is unusable, and `commands` has those that came before.
        """
        commands = [] if commands is None else commands
        if self.partial:
            if len(self.partial) + len(data) < self.needed:
                self.partial += data
                return commands
            data, self.partial = b"".join((self.partial, data)), bytearray()
        used = loops.cut_frames(data, commands)
        if used < len(data):
            self.partial += memoryview(data)[used:]
            has_prefix = len(self.partial) >= PREFIX.size
            self.needed = PREFIX.unpack_from(self.partial)[0] + 4 if has_prefix else PREFIX.size
        return commands
