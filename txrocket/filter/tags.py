"""Tag expressions: `*`, nothing, or tags joined by `||`."""

from txrocket.wire.hashing import java_hash

# What Java's trim() removes. Python's strip() would also take spaces that are part of a tag.
_BLANKS = "".join(map(chr, range(0x21)))


def parse_tags(expression: str) -> frozenset[str] | None:
    """The tags that `expression` selects, or None for every message."""
    if expression.strip(_BLANKS) in ("", "*"):
        return None
    return frozenset(tag.strip(_BLANKS) for tag in expression.split("||")) - {""}


def tag_codes(expression: str) -> frozenset[int] | None:
    """The hashes to look for in a consume queue.

    They are computed here rather than taken from the heartbeat, because the Go client hashes
    UTF-8 bytes and would never get a message whose tag is not ASCII.
    """
    tags = parse_tags(expression)
    return None if tags is None else frozenset(map(java_hash, tags))
