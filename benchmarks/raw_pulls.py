"""Pulls from one raw socket, several in flight, at little cost to the machine."""

import socket
import time

from benchmarks.workload import QUEUES, Outcome
from interop.harness import probe
from tests.support.broker import pull_request
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import PREFIX, frame_json, read_json_header

IN_FLIGHT = 16

_STAND_IN = 2_111_111_111
_GOOD_CODES = ResponseCode.SUCCESS, ResponseCode.PULL_RETRY_IMMEDIATELY
_BUFFER_BYTES = 4 * 1024 * 1024


def pull_raw(broker: str, topic: str, seconds: float, **filtering: str) -> Outcome:
    """Each reader goes round a queue from its own place. Counts the messages that they get past."""
    end = min(probe.max_offset(broker, topic, queue) for queue in range(QUEUES))
    templates = [_template(topic, queue, filtering) for queue in range(QUEUES)]
    offsets = [end * reader // IN_FLIGHT for reader in range(IN_FLIGHT)]
    answered, in_flight, passed, failed = list(range(IN_FLIGHT)), 0, 0, 0
    buffer, start, filled = memoryview(bytearray(_BUFFER_BYTES)), 0, 0
    with probe.connect(broker, timeout_s=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        started = time.perf_counter()
        while (is_asking := time.perf_counter() - started < seconds) or in_flight:
            if is_asking and answered:
                pulls = (templates[n % QUEUES] % (offsets[n], n) for n in answered)
                connection.sendall(b"".join(map(frame_json, pulls)))
                in_flight += len(answered)
            answered = []
            if filled > _BUFFER_BYTES // 2:
                buffer[: filled - start], start, filled = buffer[start:filled], 0, filled - start
            if not (size := connection.recv_into(buffer[filled:])):
                raise ConnectionError("the broker closed the connection")
            filled += size
            while filled - start >= PREFIX.size:
                length, header_length = PREFIX.unpack_from(buffer, start)
                if start + 4 + length > filled:
                    break
                reply = read_json_header(buffer[start + 8 : start + 8 + header_length])
                answered.append(reader := reply.opaque)
                if reply.code in _GOOD_CODES:
                    next_offset = int(reply.fields["nextBeginOffset"])
                    passed += next_offset - offsets[reader]
                    offsets[reader] = next_offset if next_offset < end else 0
                else:
                    failed += 1
                start += 4 + length
            in_flight -= len(answered)
            if start == filled:
                start = filled = 0
        return Outcome(passed, failed, time.perf_counter() - started)


def _template(topic: str, queue: int, filtering: dict[str, str]) -> bytes:
    """A header with `%d` for the offset and the request number."""
    command = pull_request(topic, queue, _STAND_IN, "load", **filtering).command()
    header = probe.encode_request(command.code, command.fields, opaque=_STAND_IN)[PREFIX.size :]
    return header.replace(b"%", b"%%").replace(b"%d" % _STAND_IN, b"%d")
