"""What every load sends, and what it reports."""

from dataclasses import dataclass

BODY_BYTES = 1024
QUEUES = 4


@dataclass(frozen=True)
class Outcome:
    messages: int  # Only those answered with success.
    failed_requests: int
    elapsed_s: float
    p99_ms: float | None = None
    p50_ms: float | None = None
    p999_ms: float | None = None
