"""Sends: all that one read brought is stored with one write, and answered with one."""

from functools import partial
from typing import Final

from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.receipts import Accepted, ReceiptEncoder
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.publishing.admission import Admission, StoreHost
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Handlers, answer, error_response
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.store import Store
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.requests import Send, SendBatch, SendV2, read_request, read_requests

_KINDS: Final = {kind.code: kind for kind in (Send, SendV2, SendBatch)}
_STORED: Final = ResponseCode.SUCCESS.value
_STORED_BUT_NOT_SYNCED: Final = ResponseCode.FLUSH_DISK_TIMEOUT.value


class Sends:
    def __init__(
        self,
        config: BrokerConfig,
        store: Store,
        topics: Topics,
        admission: Admission,
        store_host: StoreHost,
        statistics: Statistics,
    ) -> None:
        self._store = store
        self._sync_flush = config.sync_flush
        self._topics_file = topics.file
        self._admission = admission
        self._statistics = statistics
        self._store_host = store_host
        self._receipts = ReceiptEncoder(config.name, config.region, config.trace_on)

    def serve(self, handlers: Handlers) -> None:
        handlers.add_run(list(_KINDS.values()), self._send)

    def _send(self, connection: Connection, commands: list[Command]) -> None:
        store, began_s = self._store, self._statistics.clock.seconds()
        accepted = self._stage(connection, commands)
        is_safe_once_written = not (self._sync_flush or store.copied) and self._topics_file.is_saved
        acknowledge = partial(self._acknowledge, connection, accepted, began_s)
        try:
            # The sender can be on its way while the index and the readers are brought up to date.
            store.write(acknowledge if is_safe_once_written else None)
        except StoreUnavailable as error:
            self._refuse(Failure(error), connection, accepted.commands())
            return
        if not is_safe_once_written and accepted.count:
            self._safety().addCallbacks(
                acknowledge,
                lambda failure: self._refuse(failure, connection, accepted.commands()),
            )
        if store.is_congested:
            connection.pause(store)
            store.room().addCallback(lambda _: connection.resume(store))

    def _stage(self, connection: Connection, commands: list[Command]) -> Accepted:
        """Plain sends go many at a time, and the others one by one, all in their order."""
        accepted, at = Accepted(self._store_host(connection)), 0
        hosts = connection.peer_host, accepted.store_host
        kind = _KINDS[commands[0].code]
        sends = None if kind is SendBatch else read_requests(commands, kind)
        while at < len(commands):
            if sends and (records := self._admission.plain_records(commands, sends, at, *hosts)):
                try:
                    self._store.stage(records)
                except Refusal:
                    sends = None  # so that each is refused, or not, for itself
                else:
                    start, at = at, at + len(records)
                    accepted.plain.append((commands[start:at], records))
                    accepted.count += at - start
                continue
            command, at = commands[at], at + 1
            try:
                send = read_request(command, _KINDS[command.code])
                record = self._admission.record(send, command.body, *hosts)
                queue_id = record.queue_id
                self._store.stage(records := self._admission.route(record, send, command.version))
            except Exception as error:
                self._refuse(Failure(error), connection, [command])
            else:
                accepted.others.append((command, records, queue_id))
                accepted.count += 1
        return accepted

    def _safety(self) -> Deferred[int]:
        """Fire with the sends' status, once they are safe or that has taken too long."""
        store, log_end = self._store, self._store.lookup.written_end
        synced = succeed(True) if store.is_safe else store.synced(patient=False)
        if not self._topics_file.is_saved:
            # A send may have created its topic. Should saving that fail, recovery restores it.
            saved = self._topics_file.save_quietly()
            synced.addCallback(lambda in_time: in_time and saved.addCallback(lambda _: True))

        def status(in_time: bool) -> int | Deferred[int]:
            if not in_time:
                return _STORED_BUT_NOT_SYNCED
            return store.copied(log_end) if store.copied else _STORED

        return synced.addCallback(status)

    def _acknowledge(
        self, connection: Connection, accepted: Accepted, began_s: float, code: int = _STORED
    ) -> None:
        connection.write(self._receipts.encode(code, accepted), at_once=True)
        self._statistics.note_sends(accepted.count, began_s)

    def _refuse(self, failure: Failure, connection: Connection, commands: list[Command]) -> None:
        self._statistics.failed_sends += len(commands)
        connection.write(b"".join([answer(c, error_response(c, failure)) for c in commands]))
