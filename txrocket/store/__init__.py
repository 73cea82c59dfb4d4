"""Apache's store format on disk, with no network. Private to txrocket.

The commit log is the only truth. Queues and the key index gather their new entries in memory;
a checkpoint writes them out once the log beneath them is synced, and recovery replays the log
from the last checkpoint.
"""
