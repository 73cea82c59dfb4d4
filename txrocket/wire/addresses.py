"""Network addresses: as `host:port` text, packed into a record, and inside a message id."""

import ipaddress
import re
import struct
from collections.abc import Sequence
from functools import lru_cache

from txrocket.wire.errors import Malformed, quoted

_PORT = struct.Struct(">i")
_MAX_PORT = 65535
# Packed, for a record that never crossed a network.
NO_HOST = bytes(8)
LOOPBACK = "127.0.0.1"


def split_address(address: str) -> tuple[str, int]:
    """Read `host:port`. An IPv6 host may have brackets or, as Java writes it, none."""
    host, _, port = address.strip().rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= _MAX_PORT
    if not (is_port and host) or any(character in host for character in " \t,/"):
        raise Malformed(f"{quoted(address)} is not HOST:PORT")
    return host, int(port)


@lru_cache(1024)
def plain_ip(host: str) -> str:
    """An IP address without a zone, and as IPv4 if a dual-stack socket dressed it as IPv6."""
    address = ipaddress.ip_address(host.partition("%")[0])
    return str(getattr(address, "ipv4_mapped", None) or address)


def is_wildcard(ip: str) -> bool:
    return ip in ("0.0.0.0", "::")


def is_loopback(ips: Sequence[str]) -> bool:
    return all(ip.startswith("127.") or ip == "::1" for ip in ips)


def pack_host(ip: str, port: int) -> bytes:
    """4 or 16 address bytes and an int32 port."""
    return _pack_ip(ip) + _PORT.pack(port)


@lru_cache(1024)
def _pack_ip(ip: str) -> bytes:
    return ipaddress.ip_address(ip).packed


def unpack_host(packed: bytes) -> tuple[str, int]:
    return str(ipaddress.ip_address(packed[:-4])), _PORT.unpack(packed[-4:])[0]


def offset_message_id(store_host: bytes, log_offset: int) -> str:
    """The id in a send response. Clients take it apart to find the record again."""
    return (store_host + log_offset.to_bytes(8, "big")).hex().upper()


def log_offset_of_id(message_id: str) -> int | None:
    """None unless it has the form of an offset message id."""
    is_id = re.fullmatch("[0-9A-Fa-f]{32}|[0-9A-Fa-f]{56}", message_id)
    return int(message_id[-16:], 16) if is_id else None


def spellings(id_or_key: str) -> list[str]:
    """Ids are stored in upper case, and may be typed in either."""
    may_be_id = len(id_or_key) >= 32 and not id_or_key.strip("0123456789abcdefABCDEF")
    return list(dict.fromkeys([id_or_key, id_or_key.upper() if may_be_id else id_or_key]))
