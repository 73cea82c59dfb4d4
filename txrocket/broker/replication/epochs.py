"""Epoch histories, which tell how far two logs are the same without reading them."""

from typing import Final

from txrocket.wire.log_stream import Epoch

MAX_EPOCHS: Final = 1000


def reached(history: list[Epoch], log_end: int) -> list[Epoch]:
    """A replica takes its master's history before it has the log, and a power cut may take log."""
    return [epoch for epoch in history if epoch.start <= log_end]


def extended(history: list[Epoch], epoch: Epoch) -> list[Epoch]:
    return [*reached(history, epoch.start), epoch][-MAX_EPOCHS:]


def common_end(ours: list[Epoch], our_end: int, theirs: list[Epoch], their_end: int) -> int | None:
    """Where the two logs part, or None if they share no epoch."""
    their_ends = _ends(theirs, their_end)
    for tag, end in reversed(_ends(ours, our_end).items()):
        if tag in their_ends:
            return min(end, their_ends[tag])
    return None


def _ends(history: list[Epoch], log_end: int) -> dict[str, int]:
    epochs = reached(history, log_end)
    ends = [*(epoch.start for epoch in epochs), log_end][1:]
    return {epoch.tag: end for epoch, end in zip(epochs, ends, strict=True)}
