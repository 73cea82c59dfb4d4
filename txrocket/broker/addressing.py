"""Where a broker listens, and the addresses that it gives out."""

import ipaddress
import socket
from collections.abc import Sequence

from txrocket.runtime.platforms import SYSTEM
from txrocket.wire.addresses import LOOPBACK, is_wildcard, plain_ip


def default_bind_host(advertised_host: str | None) -> str:
    """Loopback, unless clients are sent elsewhere: that may be NAT, so then every interface."""
    if advertised_host in (None, "localhost"):
        return LOOPBACK
    try:
        address = ipaddress.ip_address(advertised_host or "")
    except ValueError:
        return "0.0.0.0"
    if address.is_loopback:
        return str(address)
    return "0.0.0.0" if address.version == 4 else "::"


def default_advertised_host(bound_ips: Sequence[str]) -> str:
    return SYSTEM.local_ip() if is_wildcard(bound_ips[0]) else bound_ips[0]


def resolve(host: str) -> str | None:
    """An IP address of `host`, IPv4 if it has one. This blocks, so it is for the start."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return None
    return plain_ip(str(min(found, key=lambda info: info[0] != socket.AF_INET)[4][0]))
