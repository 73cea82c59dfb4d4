"""Responses to sends: the most frequent frame, so the usual one is filled into a template."""

from collections.abc import Sequence
from functools import lru_cache

from txrocket._values import SendStatus
from txrocket.loops import loops
from txrocket.remoting.dispatch import answer
from txrocket.store.batch import RecordBatch
from txrocket.wire.frames import Command
from txrocket.wire.names import TIMER_TOPIC
from txrocket.wire.plain_sends import TICKET, ReceiptForm, requests_of
from txrocket.wire.properties import REAL_TOPIC, TIMER_OUT_MS, UNIQ_KEY
from txrocket.wire.recall import recall_handle
from txrocket.wire.records import Record


class Accepted:
    """The sends of one run that have been admitted, and their records.

    They are either plain ones, which are known only by their `tickets`, or `others`.
    """

    __slots__ = (
        "_waiting_bytes",
        "batch",
        "count",
        "is_answered",
        "others",
        "store_host",
        "tickets",
    )

    def __init__(
        self, store_host: bytes, tickets: bytes = b"", records: Sequence[Record] = ()
    ) -> None:
        self.store_host = store_host
        self.tickets = tickets
        self.batch = RecordBatch(records, is_new=True)
        self.count = len(tickets) // TICKET.size
        self._waiting_bytes = 0
        self.is_answered = False
        self.others: list[tuple[Command, Sequence[Record], int]] = []

    def add(self, command: Command, records: Sequence[Record], queue_id: int) -> None:
        """`queue_id` is the one that its sender is told of."""
        self.batch.add(records)
        self.others.append((command, records, queue_id))
        self.count += 1

    def note_waiting(self, size: int) -> None:
        self._waiting_bytes = size

    def note_answered(self) -> int:
        """Returns the memory that they were counted with, if they had to wait."""
        self.is_answered = True
        return self._waiting_bytes

    def commands(self) -> list[Command]:
        return requests_of(self.tickets) + [command for command, _, _ in self.others]


class ReceiptEncoder:
    def __init__(self, broker_name: str, region: str, trace_on: bool) -> None:
        self._broker_name = broker_name
        self._constant_fields = {"MSG_REGION": region, "TRACE_ON": str(trace_on).lower()}
        self._form = lru_cache(maxsize=64)(self._make_form)

    def _make_form(self, code: int, store_host: bytes) -> ReceiptForm:
        return ReceiptForm.of(code, store_host, self._constant_fields)

    def fields(self, records: Sequence[Record], queue_id: int) -> dict[str, str]:
        first = records[0]
        place = {
            "msgId": loops.join_ids(first.store_host.hex().upper(), records),
            "queueId": str(queue_id),
            "queueOffset": str(first.queue_offset),
        }
        if first.topic == TIMER_TOPIC:
            timer = first.properties
            place["recallHandle"] = recall_handle(
                timer[REAL_TOPIC], self._broker_name, timer[TIMER_OUT_MS], timer[UNIQ_KEY]
            )
        return place | self._constant_fields

    def encode(self, status: SendStatus, accepted: Accepted) -> bytes:
        """The frames that tell a sender where its messages were stored."""
        code = status.value
        if accepted.tickets:
            form = self._form(code, accepted.store_host)
            return loops.fill_receipts(form, accepted.tickets, accepted.batch.runs[0])
        return b"".join(
            [
                answer(request, Command(code, self.fields(records, queue_id)))
                for request, records, queue_id in accepted.others
            ]
        )
