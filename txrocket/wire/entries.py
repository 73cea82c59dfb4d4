"""The entries by which a store's queues and key index point into its log."""

import struct
from typing import Final

# Log offset, record size, and the tag's hash or, for a message that waits, its due time.
QUEUE_ENTRY: Final = struct.Struct(">qiq")
# Key hash, log offset, seconds since the file's first entry, previous entry of the slot.
INDEX_ENTRY: Final = struct.Struct(">iqii")
