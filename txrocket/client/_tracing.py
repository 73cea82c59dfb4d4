"""Message traces in Apache's format, gathered for a moment and sent as ordinary messages."""

import uuid
from collections.abc import Callable, Sequence
from typing import Final

from txrocket._received import ReceivedMessage
from txrocket._values import Message, SendResult, SendStatus
from txrocket.client._deferreds import all_of, quietly
from txrocket.client._presence import Presence
from txrocket.client._routes import Routes
from txrocket.client._session import TIMEOUT_S, Session
from txrocket.client.producing.delivery import Delivery
from txrocket.client.producing.outgoing import Encoder, Outgoing
from txrocket.client.producing.sender import Sender
from txrocket.runtime.timing import Alarm, now_ms
from txrocket.wire.names import TRACE_TOPIC
from txrocket.wire.properties import TRAN_MSG

_GATHER_S: Final = 0.5
_A_MESSAGE: Final = 100
# Beyond this, traces are dropped rather than hold up or swell the program.
_MOST_WAITING: Final = 10_000
_REGION: Final = "DefaultRegion"
_PLAIN, _HALF, _COMMIT, _DELAYED = range(4)
_SUCCEEDED, _RAISED = 0, 2


class Tracer:
    def __init__(self, session: Session, routes: Routes, presence: Presence, group: str) -> None:
        self._clock = session.clock
        self._routes = routes
        self._group = group
        self._sender = Sender(session, routes, presence, f"_INNER_TRACE_PRODUCER-{group}", False)
        self._encoder = Encoder(None, 4 * 1024 * 1024)
        self._waiting: list[tuple[str, list[str]]] = []
        self._alarm = Alarm(session.clock, lambda: quietly(self.flush(), "Sending traces"))

    def _add(self, keys: Sequence[str], *fields: object) -> None:
        if len(self._waiting) < _MOST_WAITING:
            texts = (
                str(field).lower() if isinstance(field, bool) else str(field) for field in fields
            )
            self._waiting.append(("\x01".join(texts) + "\x02", list(keys)))
            self._alarm.set_by(_GATHER_S)

    def _about(
        self, kind: str, at_ms: int, message: Message, result: SendResult
    ) -> tuple[object, ...]:
        broker = self._routes.replica(result.queue.broker)
        labels = result.message_id, message.tag or "", " ".join(message.keys)
        return kind, at_ms, _REGION, self._group, message.topic, *labels, broker

    def sent(self, outgoing: Outgoing, results: list[SendResult], started_ms: int) -> None:
        cost_ms = now_ms(self._clock) - started_ms
        for message, result in zip(outgoing.messages, results, strict=False):
            kind = _DELAYED if message.delay_level or message.deliver_at else _PLAIN
            self._add(
                (result.message_id, *message.keys),
                *self._about("Pub", started_ms, message, result),
                *(len(message.body), cost_ms, _HALF if TRAN_MSG in outgoing.properties else kind),
                *(result.offset_message_id, result.status is SendStatus.OK),
            )

    def decided(self, message: Message, half: SendResult, commit: bool) -> None:
        state = "COMMIT_MESSAGE" if commit else "ROLLBACK_MESSAGE"
        about = self._about("EndTransaction", now_ms(self._clock), message, half)
        self._add((half.message_id, *message.keys), *about, _COMMIT, half.message_id, state, False)

    def handling(self, messages: Sequence[ReceivedMessage]) -> Callable[[bool], None]:
        """Call the result with whether the handler succeeded."""
        started_ms, request_id = now_ms(self._clock), uuid.uuid4().hex.upper()
        # Java writes this for no keys, and cannot read a trace that ends with an empty field.
        labelled = [(m.message_id, " ".join(m.keys) or "null", m) for m in messages]
        for message_id, keys, message in labelled:
            before = started_ms, _REGION, self._group, request_id, message_id, message.retry_count
            self._add((message_id, *message.keys), "SubBefore", *before, keys)

        def handled(succeeded: bool) -> None:
            now = now_ms(self._clock)
            for message_id, keys, message in labelled:
                after = request_id, message_id, now - started_ms, succeeded, keys
                outcome = _SUCCEEDED if succeeded else _RAISED
                self._add(
                    (message_id, *message.keys), "SubAfter", *after, outcome, now, self._group
                )

        return handled

    async def flush(self) -> None:
        self._alarm.clear()
        waiting, self._waiting = self._waiting, []
        await all_of(
            self._send(waiting[at : at + _A_MESSAGE]) for at in range(0, len(waiting), _A_MESSAGE)
        )

    async def _send(self, traces: list[tuple[str, list[str]]]) -> None:
        keys = list(dict.fromkeys(key for _, keys in traces for key in keys))
        if len(traces) > 1 and sum(len(key.encode()) + 1 for key in keys) > 30_000:
            await all_of(map(self._send, (traces[::2], traces[1::2])))
            return
        message = Message(TRACE_TOPIC, "".join(text for text, _ in traces), keys=keys)
        outgoing = self._encoder.single(message, self._clock.seconds())
        await Delivery(self._sender, [outgoing], None, TIMEOUT_S, is_patient=False).done
