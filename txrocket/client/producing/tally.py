"""The counts behind a producer's statistics."""

from collections.abc import Sequence

from txrocket._stats import ProducerStats
from txrocket.client.producing.outgoing import Outgoing


class Tally:
    """One thread at a time writes to it, and any may read it."""

    __slots__ = ("failed", "given", "requests", "retries", "seconds", "sent", "sent_bytes")

    def __init__(self) -> None:
        self.given = self.sent = self.sent_bytes = self.failed = self.requests = self.retries = 0
        self.seconds = 0.0

    def note_given(self, parts: Sequence[Outgoing]) -> None:
        for part in parts:
            self.given += len(part.message_ids)

    def note_request(self, is_retry: bool) -> None:
        self.requests += 1
        self.retries += is_retry

    def note_end(self, parts: Sequence[Outgoing], parts_sent: int, seconds: float) -> None:
        for part in parts:
            count = len(part.message_ids)
            self.seconds += seconds * count
            if parts_sent:
                parts_sent -= 1
                self.sent += count
                self.sent_bytes += part.bodies_size() if part.is_batch else len(part.body)
            else:
                self.failed += count

    def note_sent(self, singles: Sequence[Outgoing], seconds: float) -> None:
        """With the seconds of all together."""
        self.seconds += seconds
        self.sent_bytes += sum([len(each.body) for each in singles])
        self.sent += len(singles)


def stats_of(*tallies: Tally) -> ProducerStats:
    # The ends are read before the beginnings, so that `in_flight` is never below 0.
    sent, failed = sum(t.sent for t in tallies), sum(t.failed for t in tallies)
    return ProducerStats(
        sent_messages=sent,
        sent_bytes=sum(t.sent_bytes for t in tallies),
        failed_messages=failed,
        requests=sum(t.requests for t in tallies),
        retries=sum(t.retries for t in tallies),
        in_flight=sum(t.given for t in tallies) - sent - failed,
        send_seconds=sum(t.seconds for t in tallies),
    )
