"""The hashes of the formats: Java's string hash, a masked CRC-32 and a consistent hash."""

from functools import lru_cache
from zlib import crc32

_LONGEST_PARSED = 600  # int() is quadratic, and may be set to refuse more than 640 digits
_HIGH_NIBBLE = bytes(range(256)).hex()[::2].encode()
_LOW_NIBBLE = bytes(range(256)).hex()[1::2].encode()


def java_hash(text: str) -> int:
    """`String.hashCode`: the UTF-16 units as digits in base 31, wrapped to a signed int32."""
    if text.isascii() and 0 < len(text) <= _LONGEST_PARSED:
        # int() sums base-31 digits in C, four times as fast as the loop below. A character
        # is too large for one digit, so its two nibbles are summed apart.
        data = text.encode()
        total = int(data.translate(_HIGH_NIBBLE), 31) * 16 + int(data.translate(_LOW_NIBBLE), 31)
    else:
        total = 0
        data = text.encode("utf-16-be", "surrogatepass")
        for high, low in zip(data[::2], data[1::2], strict=True):
            total = (total * 31 + (high << 8 | low)) & 0xFFFFFFFF
    total &= 0xFFFFFFFF
    return total if total < 0x80000000 else total - 0x100000000


@lru_cache(maxsize=256)
def tag_hash(tag: str) -> int:
    """What a consume queue stores for a tag. Applications use few, so they are remembered."""
    return java_hash(tag)


def masked_crc(data: bytes | memoryview) -> int:
    return crc32(data) & 0x7FFFFFFF


def jump_hash(key: int, buckets: int) -> int:
    """Lamping and Veach's consistent hash, by which Apache gives a message group its queue."""
    bucket = 0
    while True:
        key = (key * 2862933555777941757 + 1) % 2**64
        if (following := int((bucket + 1) / (((key >> 33) + 1) / 2**31))) >= buckets:
            return bucket
        bucket = following
