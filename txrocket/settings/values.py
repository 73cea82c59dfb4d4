"""Parsers for the text of a setting. Each raises ValueError saying what it expected."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from txrocket.wire.addresses import split_address
from txrocket.wire.errors import Malformed

_INT32_MAX = 2**31 - 1


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.lower() == "true"


def integer(least: int = 0, most: int = _INT32_MAX) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[+-]?[0-9]{1,19}", text) and least <= int(text) <= most):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(text)

    return parse


def optional_port(text: str) -> int | None:
    return integer(0, 65535)(text) if text else None


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.upper() not in choices:
            raise ValueError(" or ".join(choices))
        return text.upper()

    return parse


def name(text: str) -> str:
    if not re.fullmatch(r"[\w%|.@:-]{1,127}", text):
        raise ValueError("a name of letters, digits and %|.@:_-")
    return text


def host(text: str) -> str | None:
    bare = text.removeprefix("[").removesuffix("]")
    if text and not re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", bare):
        raise ValueError("an IP address or a host name, without a port")
    return bare or None


def hosts(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (host(part.strip()) for part in re.split("[,;]", text))))


def addresses(text: str) -> tuple[str, ...]:
    try:
        pairs = [split_address(part) for part in text.split(";") if part.strip()]
    except Malformed:
        raise ValueError("HOST:PORT, or several joined by ;") from None
    return tuple(dict.fromkeys(f"{host}:{port}" for host, port in pairs))


def urls(text: str) -> tuple[str, ...]:
    parts = [part.strip().rstrip("/") for part in re.split("[,;]", text) if part.strip()]
    if not all(re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\]):[0-9]{1,5}", p) for p in parts):
        raise ValueError("http://HOST:PORT or https://HOST:PORT, or several joined by ;")
    return tuple(dict.fromkeys(parts))


def path(text: str) -> Path:
    if not text or re.search(r'\s#|^["\']|[\x00-\x1f]', text):
        raise ValueError("a path, without quotes or a comment")
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]", text):
        raise ValueError("a path on this system, not on a Windows drive")
    return Path(os.path.expanduser(text.replace("\\", "/")))


def optional_path(text: str) -> Path | None:
    return path(text) if text else None


def optional_address(text: str) -> str | None:
    try:
        return "{}:{}".format(*split_address(text)) if text else None
    except Malformed:
        raise ValueError("HOST:PORT") from None
