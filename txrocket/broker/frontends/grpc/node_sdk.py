"""Answers that are bent for Node's SDK, in the versions that are known to need it.

Each would break a version in which the fault is fixed, so later ones get the plain answer.
"""

from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.frontends.grpc.call import Call
from txrocket.grpc.framing import framed
from txrocket.grpc.stream import Stream
from txrocket.runtime.timing import Alarm
from txrocket.wire.grpc_codes import AddressScheme
from txrocket.wire.grpc_schema import Proto, messages

LANGUAGE: Final = "HTTP"  # what it calls itself
_VERSIONS: Final = {f"1.0.{patch}" for patch in range(9)}
_REPEAT_AFTER_S: Final = 0.1, 0.4, 1.5, 4


def is_behind(call: Call) -> bool:
    language, version = call.header(b"x-mq-language"), call.header(b"x-mq-client-version")
    return language == LANGUAGE and version in _VERSIONS


def endpoints_of_set(addresses: list[tuple[str, int]]) -> Proto:
    """It keeps a topic's first route for good, so that has to name every member, the master first.

    It joins them into a gRPC target but leaves out the prefix that such a list needs.
    """
    listed = [{"host": host, "port": port} for host, port in addresses]
    listed[0]["host"] = f"ipv4:{addresses[0][0]}"
    return messages.Endpoints(scheme=AddressScheme.IPv4, addresses=listed)


def set_backoff(policy: Proto, delays_ms: list[int]) -> None:
    """Given a list of delays, it retries at once, and a FIFO message never.

    So it gets the exponential policy with the same ends. It reads their seconds as milliseconds.
    """
    backoff, first_ms, longest_ms = policy.exponential_backoff, max(delays_ms[0], 1), max(delays_ms)
    backoff.initial.seconds, backoff.max.seconds = first_ms, longest_ms
    backoff.multiplier = (longest_ms / first_ms) ** (1 / max(len(delays_ms) - 1, 1))


def repeat_settings(clock: IReactorTime, stream: Stream, reply: Proto) -> None:
    """With several topics it misses a reply that comes at once, and then waits for ever."""
    body, waits_s = framed(reply.SerializeToString()), iter(_REPEAT_AFTER_S)

    def repeat() -> None:
        stream.send(body)
        if wait_s := next(waits_s, None):
            alarm.set(wait_s)

    alarm = Alarm(clock, repeat)
    alarm.set(next(waits_s))
    stream.on_abort = alarm.clear
