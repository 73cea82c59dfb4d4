"""The codecs of message bodies. A broker passes bodies through, except to gRPC clients."""

import mmap
import zlib
from typing import Final, Literal

from txrocket._errors import UndecodableBody
from txrocket.wire.codes import MessageFlag

Codec = Literal["zlib", "lz4", "zstd"]

MAX_PLAIN_BYTES: Final = 256 * 1024 * 1024
CODEC_FLAGS: Final = {"lz4": 0x100, "zstd": 0x200, "zlib": 0x300}
_CODEC_MASK: Final = 0x700
_ZLIB_OR_GZIP: Final = zlib.MAX_WBITS | 32  # Apache 5 stores an SDK's gzip under zlib's flag


def compress(body: bytes, codec: Codec) -> tuple[bytes, int]:
    """The body to send and its sysFlag; as it was, if compressing does not shorten it."""
    packed = _pack(body, codec)
    flag = MessageFlag.COMPRESSED | CODEC_FLAGS[codec]
    return (packed, flag) if len(packed) < len(body) else (body, 0)


def _pack(body: bytes, codec: Codec) -> bytes:
    if codec == "zlib":
        return zlib.compress(body, 5)
    import cramjam

    if codec == "zstd":
        return bytes(cramjam.zstd.compress(body))
    compressor = cramjam.lz4.Compressor(block_linked=False)  # Java reads no other kind
    compressor.compress(body)
    return bytes(compressor.finish())


def decompress(body: bytes, sys_flag: int, max_bytes: int = MAX_PLAIN_BYTES) -> bytes:
    if not (sys_flag & MessageFlag.COMPRESSED and body):
        return body
    codec = next((c for c, flag in CODEC_FLAGS.items() if flag == sys_flag & _CODEC_MASK), "zlib")
    try:
        if codec == "zlib":
            inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
            plain = inflater.decompress(body, max_bytes)
            if not inflater.eof:
                raise ValueError(f"it is cut short, or larger than {max_bytes} bytes")
            return plain
        import cramjam

        with mmap.mmap(-1, max_bytes) as room:  # takes memory only as it is filled
            size: int = getattr(cramjam, codec).decompress_into(body, room)
            return room[:size]
    except Exception as error:  # each codec has errors of its own
        raise UndecodableBody(f"the body is marked as {codec}, but is not: {error}") from None
