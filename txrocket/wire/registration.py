"""The body of a broker's registration, which is JSON or one zlib stream of sized parts."""

import io
import zlib

from txrocket.wire import fastjson
from txrocket.wire.bodies import DataVersion, Registration, TopicConfig, TopicTable
from txrocket.wire.errors import Malformed

MAX_INFLATED_BYTES = 32 * 1024 * 1024


def encode_registration(table: TopicTable, compressed: bool) -> bytes:
    if not compressed:
        return fastjson.encode(Registration(table))
    parts = [_sized(fastjson.encode(table.data_version)), len(table.topics).to_bytes(4, "big")]
    for topic in table.topics.values():
        line = (
            f"{topic.topic_name} {topic.read_queue_nums} {topic.write_queue_nums} "
            f"{topic.perm} {topic.topic_filter_type}"
        )
        parts.append(_sized(line.encode()))
    return zlib.compress(b"".join([*parts, _sized(b"[]")]))


def decode_registration(body: bytes, compressed: bool) -> Registration:
    if not body:
        return Registration(TopicTable({}))
    if not compressed:
        return fastjson.decode(body, Registration)
    try:
        inflater = zlib.decompressobj()
        stream = io.BytesIO(inflater.decompress(body, MAX_INFLATED_BYTES))
        if not inflater.eof:
            raise ValueError(f"it is cut short or inflates past {MAX_INFLATED_BYTES} bytes")
        table = TopicTable({}, fastjson.decode(_read_sized(stream), DataVersion))
        for _ in range(_read_int(stream)):
            line = _read_sized(stream).decode().partition(" {")[0]  # 5.x adds its attributes
            name, reads, writes, perm, filter_type = line.rsplit(" ", 4)
            table.topics[name] = TopicConfig(name, int(reads), int(writes), int(perm), filter_type)
        return Registration(table, fastjson.decode(_read_sized(stream), list[str]))
    except (zlib.error, ValueError) as error:
        raise Malformed(f"the compressed registration cannot be read: {error}") from None


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data


def _read_int(stream: io.BytesIO) -> int:
    return int.from_bytes(_read(stream, 4), "big")


def _read_sized(stream: io.BytesIO) -> bytes:
    return _read(stream, _read_int(stream))


def _read(stream: io.BytesIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise ValueError("it ends too soon")
    return data
