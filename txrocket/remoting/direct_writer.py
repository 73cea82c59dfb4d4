"""Writing to a socket without waiting for the reactor's next poll."""

from twisted.internet import tcp

from txrocket.runtime import twisted_internals


class DirectWriter:
    """`transport.write` alone costs three more system calls, and lets other work go first."""

    def __init__(self, transport: tcp.Connection) -> None:
        self._transport = transport
        self.is_plain_tcp = isinstance(transport, tcp.Connection)
        if self.is_plain_tcp:
            self._write_now = twisted_internals.immediate_writer(transport)
        self._has_backlog = False

    def write(self, data: bytes) -> int:
        """Return how many of the bytes a plain TCP transport has had to keep for later."""
        transport = self._transport
        if not self.is_plain_tcp:
            transport.write(data)
            return 0
        if not self._has_backlog:
            sent = self._write_now(data)
            if sent == len(data):
                return 0
            if isinstance(sent, int):
                data = data[sent:]
        self._has_backlog = True
        transport.write(data)
        twisted_internals.resume_producer_when_drained(transport)
        return len(data)

    def note_drained(self) -> None:
        """For the transport's producer to call when it is resumed."""
        self._has_backlog = False
