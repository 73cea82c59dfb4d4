"""What each loop does. `compiled.pyx` must give the same results and the same errors.

Records that come back as a `Sequence` are not to be changed: the twin keeps them encoded.
"""

from typing import Final

from txrocket.loops.plain.frames import cut_frames, is_send
from txrocket.loops.plain.pulls import (
    decode_records,
    gather_records,
    join_places,
    pick_entries,
    sift_records,
)
from txrocket.loops.plain.sends import fill_receipts, join_ids, take_sends, unpack_batch
from txrocket.loops.plain.writes import cut_records, index_keys, lay_out
from txrocket.wire.records import decode_record, is_intact

NAME: Final = "Python"

__all__ = [
    "NAME",
    "cut_frames",
    "cut_records",
    "decode_record",
    "decode_records",
    "fill_receipts",
    "gather_records",
    "index_keys",
    "is_intact",
    "is_send",
    "join_ids",
    "join_places",
    "lay_out",
    "pick_entries",
    "sift_records",
    "take_sends",
    "unpack_batch",
]
