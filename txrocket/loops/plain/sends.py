"""From the bytes of plain sends to their records, and from those to receipts."""

import struct
from collections.abc import Sequence
from typing import Final

import msgspec

from txrocket._errors import RocketError
from txrocket.loops.plain.frames import is_send, read_frame
from txrocket.wire.forwarding import CLIENT_HOST
from txrocket.wire.frames import (
    MAX_FRAME_BYTES,
    ONEWAY,
    PREFIX,
    RESPONSE,
    binary_fields,
)
from txrocket.wire.plain_sends import SEND_KINDS, TICKET, PlainRules, ReceiptForm, Vouch
from txrocket.wire.properties import CLUSTER, WAIT, parse_properties
from txrocket.wire.records import MIN_BATCH_ENTRY_BYTES, Record, decode_batch
from txrocket.wire.signing import signed_bytes

# The prefix, what precedes the request number, that, the flag, and the two lengths that follow.
_BINARY_HEAD: Final = struct.Struct(">II5siiii")


def take_sends(
    data: bytes,
    start: int,
    rules: PlainRules,
    born_host: bytes,
    store_host: bytes,
    vouch: Vouch | None,
) -> tuple[int, Sequence[Record], bytes]:
    """The plain sends from `start` on: where they end, their records, and a `TICKET` for each.

    It stops before any other frame, and leaves it to others to say what is wrong with that.
    """
    records: list[Record] = []
    tickets: list[bytes] = []
    queue_counts: dict[str, int] = {}
    while is_send(data, start):
        try:
            if not (frame := read_frame(data, start)):
                break
            command, end = frame
            fields, body = command.fields, command.body
            send = msgspec.convert(fields, SEND_KINDS[command.code], strict=False)
        except (RocketError, KeyError, msgspec.ValidationError):
            break
        if (topic := send.topic) not in queue_counts:
            queue_counts[topic] = rules.queue_count(topic)
        properties = parse_properties(send.properties)
        if (
            command.flag & RESPONSE
            or CLIENT_HOST in fields
            or send.sys_flag & rules.unusual_flags
            or len(body) > rules.max_body_bytes
            or not 0 <= send.queue_id < queue_counts[topic]
            or not rules.unusual_properties.isdisjoint(properties)
        ):
            break
        if vouch and not vouch(
            fields.get("AccessKey", ""), signed_bytes(command), fields.get("Signature", "")
        ):
            break
        properties.pop(WAIT, None)
        properties[CLUSTER] = rules.cluster
        record = Record(
            topic,
            send.queue_id,
            body,
            properties,
            send.flag,
            send.sys_flag,
            send.born_timestamp,
            born_host,
            store_host,
            send.reconsume_times,
        )
        if not (its := _plain_batch(record, send.properties, rules) if send.batch else (record,)):
            break
        records += its
        tickets.append(TICKET.pack(command.opaque, len(its), command.flag & ONEWAY, command.binary))
        start = end
    return start, records, b"".join(tickets)


def _plain_batch(batch: Record, shared: str, rules: PlainRules) -> Sequence[Record]:
    """None of its messages, unless all are plain and the `shared` properties surely fit them."""
    if len(batch.body) // MIN_BATCH_ENTRY_BYTES * (len(shared.encode()) + 1) > MAX_FRAME_BYTES:
        return ()
    try:
        records, is_unusual = unpack_batch(batch, rules.unusual_properties)
    except RocketError:
        return ()
    return () if is_unusual else records


def unpack_batch(
    batch: Record, unusual_properties: frozenset[str]
) -> tuple[Sequence[Record], bool]:
    """Its messages, and whether any has one of those properties.

    A message's own properties win, as 5.x clients put one UNIQ_KEY on the whole batch.
    """
    records, is_usual = [], True
    for entry in decode_batch(batch.body):
        properties = batch.properties | entry.properties
        is_usual = is_usual and unusual_properties.isdisjoint(properties)
        properties.pop(WAIT, None)
        properties[CLUSTER] = batch.properties[CLUSTER]
        records.append(
            Record(
                batch.topic,
                batch.queue_id,
                entry.body,
                properties,
                entry.flag,
                batch.sys_flag,
                batch.born_timestamp_ms,
                batch.born_host,
                batch.store_host,
                batch.reconsume_times,
            )
        )
    return records, not is_usual


def fill_receipts(form: ReceiptForm, tickets: bytes, records: Sequence[Record]) -> bytes:
    """The frames that answer what `take_sends` gave, once the records have been laid out."""
    a, b, c, d, e = [piece.replace(b"%", b"%%") for piece in form.json_pieces]
    json_form, id_form = b"%b".join((a, b"%d".join((b, c, d, e)))), form.host + b"%016X"
    frames, at = [], 0
    for opaque, count, is_oneway, is_binary in TICKET.iter_unpack(tickets):
        first, at = records[at], at + count
        if is_oneway:
            continue
        if count == 1:
            ids = id_form % first.log_offset
        else:
            ids = b",".join([id_form % record.log_offset for record in records[at - count : at]])
        if is_binary:
            frames.append(_binary_receipt(form, opaque, ids, first))
        else:
            header = json_form % (ids, first.queue_id, first.queue_offset, opaque)
            frames += PREFIX.pack(len(header) + 4, len(header)), header
    return b"".join(frames)


def _binary_receipt(form: ReceiptForm, opaque: int, ids: bytes, first: Record) -> bytes:
    place = {"queueId": str(first.queue_id), "queueOffset": str(first.queue_offset)}
    fields = binary_fields({"msgId": ids.decode(), **place}) + form.binary_end
    size = _BINARY_HEAD.size - PREFIX.size + len(fields)
    head = size + 4, 1 << 24 | size, form.binary_start, opaque, RESPONSE, 0, len(fields)
    return _BINARY_HEAD.pack(*head) + fields


def join_ids(host: str, records: Sequence[Record]) -> str:
    """The offset ids of records whose store host is `host` in hexadecimal."""
    return ",".join([f"{host}{record.log_offset:016X}" for record in records])
