"""Limits on how fast an account may send, and a topic be sent to."""

from collections import deque
from functools import partial
from typing import Final

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, Account
from txrocket.broker.config import BrokerConfig
from txrocket.broker.metrics.statistics import Statistics
from txrocket.runtime.timing import Alarm
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import quoted

# A sender that has been quiet may send this much of its quota at once.
BURST_S: Final = 1
# Less than the three seconds after which stock clients give a send up, not knowing its fate.
LONGEST_WAIT_S: Final = 2

_Sender = tuple[str | None, str]  # an access key and a topic
_Line = tuple[deque[tuple[float, Deferred[None]]], Alarm]


class Quotas:
    """A send beyond a quota waits before it is stored, and so even a one-way sender is slowed.

    Only later sends of the same account to the same topic wait behind it. Its connection does not,
    as a client shares one between its producers and consumers.
    """

    def __init__(self, clock: IReactorTime, config: BrokerConfig, statistics: Statistics) -> None:
        self._clock = clock
        self._config = config
        self._statistics = statistics
        # By conf key and name: when all that was let through would have been sent at the limit.
        self._paid_at_s: dict[tuple[str, str], float] = {}
        self._lines: dict[_Sender, _Line] = {}

    def apply_to(self, account: Account | None, topic: str) -> bool:
        config, key = self._config, account.key if account else None
        return (
            topic in config.topic_send_quotas
            or topic in config.topic_byte_quotas
            or key in config.account_send_quotas
            or key in config.account_byte_quotas
            or (key, topic) in self._lines  # its quota may have just been lifted
        )

    def turn(
        self, account: Account | None, topic: str, count: int, size: int
    ) -> Deferred[None] | None:
        """What a send of `count` messages in `size` bytes has to wait for, if anything.

        Raises `Refusal` if that would take too long.
        """
        now_s, sender = self._clock.seconds(), (account.key if account else None, topic)
        due_s, paid_at_s = now_s, {}
        for conf_key, name, limit, amount in self._charges(account, topic, count, size):
            paid_s = max(self._paid_at_s.get((conf_key, name), now_s), now_s)
            if paid_s - BURST_S > now_s + LONGEST_WAIT_S:
                self._statistics.note_throttled_send()
                raise Refusal(
                    ResponseCode.SYSTEM_BUSY,
                    f"not stored, as {quoted(name)} is over its quota of {limit} a second "
                    f"({conf_key} in broker.conf); send more slowly",
                )
            due_s = max(due_s, paid_s - BURST_S)
            paid_at_s[conf_key, name] = paid_s + amount / limit
        self._paid_at_s |= paid_at_s
        if due_s <= now_s and sender not in self._lines:
            return None
        self._statistics.note_throttled_send()
        return self._line_up(sender, due_s)

    def _charges(
        self, account: Account | None, topic: str, count: int, size: int
    ) -> list[tuple[str, str, int, int]]:
        config, charges = self._config, []
        if account is None or account.may(topic, PUB):  # or it could use up the others' share
            charges += [
                ("topicSendQuotas", config.topic_send_quotas, topic, count),
                ("topicByteQuotas", config.topic_byte_quotas, topic, size),
            ]
        if account:
            charges += [
                ("accountSendQuotas", config.account_send_quotas, account.key, count),
                ("accountByteQuotas", config.account_byte_quotas, account.key, size),
            ]
        return [(key, name, its[name], amount) for key, its, name, amount in charges if name in its]

    def _line_up(self, sender: _Sender, due_s: float) -> Deferred[None]:
        if sender not in self._lines:
            self._lines[sender] = deque(), Alarm(self._clock, partial(self._let_through, sender))
        waiting, alarm = self._lines[sender]
        if not waiting:
            alarm.set(due_s - self._clock.seconds())
        waiting.append((due_s, turn := Deferred[None]()))
        return turn

    def _let_through(self, sender: _Sender) -> None:
        waiting, alarm = self._lines[sender]
        until_s = max(self._clock.seconds(), waiting[0][0])
        while waiting and waiting[0][0] <= until_s:
            waiting.popleft()[1].callback(None)
        if waiting:
            alarm.set(waiting[0][0] - self._clock.seconds())
        else:
            alarm.clear()  # one that came meanwhile may have set it
            self._lines.pop(sender, None)

    def stop(self) -> None:
        """Those who wait go on at once, and find that nothing is stored any more."""
        lines, self._lines = self._lines, {}
        for waiting, alarm in lines.values():
            alarm.clear()
            for _, turn in waiting:
                turn.callback(None)
