"""Returning a failed message to its broker, for a retry or as a dead letter."""

import re
from contextlib import suppress
from typing import Final

from txrocket._errors import Refusal
from txrocket._received import ReceivedMessage
from txrocket.client._deferreds import log
from txrocket.client._following import call_master, following
from txrocket.client._presence import Presence
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.wire import properties as p
from txrocket.wire import requests
from txrocket.wire.codes import MessageFlag, ResponseCode
from txrocket.wire.failures import note_failure
from txrocket.wire.names import RETRY_PREFIX

DEFAULT_LEVELS_S: Final = (1, 5, 10, 30, *range(60, 601, 60), 1200, 1800, 3600, 7200)
_DEAD_LETTER_LEVEL: Final = -1
_UNIT_S: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_LEVELS_SETTING: Final = re.compile(r"^messageDelayLevel *=(.*)$", re.MULTILINE)
# They would make a copy wait, or tie it to a transaction.
_NOT_COPIED: Final = p.SYSTEM_PROPERTIES - {p.TAGS, p.KEYS, p.UNIQ_KEY}
_STORED_ON_MASTER: Final = {
    ResponseCode.FLUSH_DISK_TIMEOUT,
    ResponseCode.SLAVE_NOT_AVAILABLE,
    ResponseCode.FLUSH_SLAVE_TIMEOUT,
}


class SendBacks:
    """txrocket's broker takes a time or a reason with the request. Apache's has only delay levels,
    and keeps a reason only if the message is sent to it anew.
    """

    def __init__(self, session: Session, routes: Routes, presence: Presence, group: str) -> None:
        self._session = session
        self._routes = routes
        self._presence = presence
        self._group = session.on_wire(group)
        self._levels_s: dict[str, tuple[int, ...]] = {}  # by broker

    async def is_exact(self, broker: str) -> bool:
        """Whether it takes times and reasons."""
        fields = await following(
            self._routes, broker, lambda: self._presence.greeted(self._routes.master(broker))
        )
        return fields.get("exactRetries") == "true"

    async def retry(
        self, message: ReceivedMessage, after_s: float | None, max_retries: int | None
    ) -> None:
        broker, request = message.queue.broker, self._request(message)
        request.max_reconsume_times = max_retries
        if after_s is not None:
            request.delay_ms = round(after_s * 1000)
            if not await self.is_exact(broker):
                request.delay_level = _level_for(after_s, await self._levels_of(broker))
        await call_master(self._session, self._routes, broker, request)

    async def bury(self, message: ReceivedMessage, failure: str | None) -> None:
        broker, request = message.queue.broker, self._request(message)
        if failure and not await self.is_exact(broker) and await self._send_spent(message, failure):
            return
        request.delay_level, request.failure = _DEAD_LETTER_LEVEL, failure
        await call_master(self._session, self._routes, broker, request)

    def _request(self, message: ReceivedMessage) -> requests.SendBack:
        return requests.SendBack(
            message._record.log_offset,
            self._group,
            origin_msg_id=message.message_id,
            origin_topic=self._session.on_wire(message.topic),
        )

    async def _send_spent(self, message: ReceivedMessage, failure: str) -> bool:
        """What is sent to a retry topic with no retries left goes to the dead letters."""
        record = message._record
        properties = {k: text for k, text in record.properties.items() if k not in _NOT_COPIED}
        properties.setdefault(p.RETRY_TOPIC, self._session.on_wire(message.topic))
        properties.setdefault(p.ORIGIN_MESSAGE_ID, message.offset_message_id)
        properties.setdefault(p.UNIQ_KEY, message.message_id)
        note_failure(properties, failure)
        request = requests.Send(
            self._group,
            RETRY_PREFIX + self._group,
            0,
            sys_flag=record.sys_flag & ~(MessageFlag.TRANSACTION | MessageFlag.HOSTS_V6),
            born_timestamp=record.born_timestamp_ms,
            flag=record.flag,
            properties=p.format_properties(properties),
            reconsume_times=min(max(record.reconsume_times, 0) + 1, 2**31 - 1),
            max_reconsume_times=0,
        )
        try:
            await call_master(
                self._session, self._routes, message.queue.broker, request, record.body
            )
        except Refusal as refusal:
            if refusal.code not in _STORED_ON_MASTER:
                log.warning("%r becomes a dead letter without its reason: %s", message, refusal)
                return False
        return True

    async def _levels_of(self, broker: str) -> tuple[int, ...]:
        if broker not in self._levels_s:
            settings = b""
            with suppress(Refusal):  # the account may not read them
                request = requests.GetBrokerConfig()
                settings = (await call_master(self._session, self._routes, broker, request)).body
            found = _LEVELS_SETTING.search(settings.decode(errors="replace"))
            self._levels_s[broker] = levels_in(found[1] if found else "")
        return self._levels_s[broker]


def levels_in(setting: str) -> tuple[int, ...]:
    """The seconds of each level in a `messageDelayLevel`, or else the default ones."""
    levels = re.findall(r"(\d+)([smhd])", setting)
    return tuple(int(count) * _UNIT_S[unit] for count, unit in levels) or DEFAULT_LEVELS_S


def _level_for(wait_s: float, levels_s: tuple[int, ...]) -> int:
    """The shortest that is long enough, or else the longest. They need not be in order."""
    enough_s = min((each for each in levels_s if each >= wait_s), default=max(levels_s))
    return levels_s.index(enough_s) + 1
