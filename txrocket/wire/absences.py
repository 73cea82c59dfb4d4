"""Brokers that were registered and are no longer, which routes forget at once."""

from typing import Final

from txrocket.wire.bodies import MissingBroker

KEPT_MS: Final = 7 * 24 * 3600 * 1000
MOST_KEPT: Final = 1000


class Absences:
    def __init__(self) -> None:
        self._by_address: dict[str, MissingBroker] = {}  # the longest gone first

    def note_departure(self, broker: MissingBroker) -> None:
        self._by_address[broker.address] = broker
        if len(self._by_address) > MOST_KEPT:
            del self._by_address[next(iter(self._by_address))]

    def note_arrival(self, name: str, broker_id: int, address: str) -> None:
        """One with a new address is taken for a missing broker of its name that has moved."""
        if self._by_address.pop(address, None) is None:
            namesakes = [each for each in self._by_address.values() if each.name == name]
            if moved := min(namesakes, key=lambda each: each.id != broker_id, default=None):
                del self._by_address[moved.address]

    def forget(self, name: str) -> int:
        """Returns how many were missing. They stay listed, so that consoles forget them too."""
        wanted = [b for b in self._by_address.values() if b.name == name and not b.is_forgotten]
        for broker in wanted:
            broker.is_forgotten = True
        return len(wanted)

    def listed(self, now_ms: int) -> list[MissingBroker]:
        return [each for each in self._by_address.values() if each.since_ms > now_ms - KEPT_MS]
