"""What a consumer counts as it works."""

import attrs


@attrs.define
class Counts:
    """Only the reactor changes them, and any thread may read them."""

    received: int = 0
    succeeded: int = 0
    failed: int = 0
    dead_letters: int = 0
    handler_seconds: float = 0.0
