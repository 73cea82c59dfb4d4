"""Keeps `txrocket up` busy with every kind of message, and sees that nothing leaks or is lost."""

import argparse
import itertools
import logging
import os
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from benchmarks.usage import proc_field, proc_mib
from tests.support.console import fetch
from tests.support.live import LiveBroker, wait_until
from txrocket import Message, SendStatus, Sql, blocking
from txrocket.wire import requests

SETTINGS = {
    "mappedFileSizeCommitLog": 2**20,
    "messageDelayLevel": "1s 1s 1s 1s",
    "transactionTimeOut": 500,
    "transactionCheckInterval": 500,
    "maxIndexNum": 200_000,
}
PAGES = ["/", "/findings", "/groups/billing", "/topics/Orders/tail", "/waiting", "/metrics"]


class Usage(NamedTuple):
    mib: float
    threads: int
    files: int

    @classmethod
    def of(cls, pid):
        status = f"/proc/{pid}/status"
        threads, files = int(proc_field(status, "Threads")), len(os.listdir(f"/proc/{pid}/fd"))
        return cls(round(proc_mib(status, "RssAnon"), 1), threads, files)


class Soak(ExitStack):
    """A message's body begins with its kind and its number."""

    def __init__(self, broker, round_s):
        super().__init__()
        self._broker, self._round_s = broker, round_s
        self._random, self._numbers = random.Random(0), itertools.count()
        self._lock = threading.Lock()
        self.sent, self.faults, self.duplicates = Counter(), [], 0
        self._owed = {"billing": set(), "ledger": set(), "audit": set()}
        self._last_in_order = {}
        self._members = {"billing": [], "ledger": []}
        self._is_over = threading.Event()

    def start(self):
        address = self._broker.namesrv
        self._producer = self.enter_context(
            blocking.Producer(address, "shop", check_transaction=lambda _: True, trace=True)
        )
        for group in self._members:
            self._join(group)
            self.callback(lambda its=self._members[group]: [member.stop() for member in its])
        picky = {"Orders": Sql("kind = 'large'")}
        self.enter_context(
            blocking.PushConsumer(address, "audit", picky, self._audit, broadcast=True)
        )
        self.enter_context(blocking.PushConsumer(address, "echo", {"Asks": "*"}, self._echo))
        for job in (self._churn, self._watch):
            (thread := threading.Thread(target=self._keep_doing, args=[job])).start()
            self.callback(thread.join)
        self.callback(self._is_over.set)

    def _keep_doing(self, job):
        try:
            while not self._is_over.wait(self._random.uniform(1, 3)):
                job()
        except Exception as error:
            self.faults.append(repr(error))

    def _watch(self):
        for path in PAGES:
            assert (answer := fetch(self._broker.console + path)).status == 200, answer.text

    def _join(self, group):
        is_orderly = group == "ledger"
        topic, handle = ("Ledger", self._enter) if is_orderly else ("Orders", self._bill)
        options = {"orderly": is_orderly, "max_retries": 1, "start_from": "first"}
        member = blocking.PushConsumer(self._broker.namesrv, group, {topic: "*"}, handle, **options)
        member.start()
        self._members[group].append(member)

    def _churn(self):
        group = self._random.choice(list(self._members))
        if len(members := self._members[group]) > self._random.randint(1, 3):
            members.pop(0).stop()
        else:
            self._join(group)

    def _settle(self, group, message):
        kind, number = message.body.split()[:2]
        with self._lock:
            self.duplicates += (name := (kind.decode(), int(number))) not in self._owed[group]
            self._owed[group].discard(name)
        return name

    def _bill(self, message):
        kind = message.properties["kind"]
        if kind == "rolled_back":
            self.faults.append(f"{message.body} was delivered")
        if kind == "poison" or (kind == "retried" and not message.retry_count):
            raise ValueError("on purpose")
        self._settle("billing", message)

    def _audit(self, message):
        self._settle("audit", message)

    def _enter(self, message):
        _, number = self._settle("ledger", message)
        earlier = message.properties.get("after")
        if earlier and ("ordered", int(earlier)) in self._owed["ledger"]:
            self.faults.append(f"{number} came before {earlier}")

    def _echo(self, message):
        self._producer.reply(message, message.body)

    def _message(self, kind, *groups, topic="Orders", size=200, properties=None, **fields):
        number = next(self._numbers)
        self.sent[kind] += 1
        with self._lock:
            for group in groups:
                self._owed[group].add((kind, number))
        body, labels = f"{kind} {number} " + "." * size, {"kind": kind, **(properties or {})}
        return Message(topic, body, keys=str(number), properties=labels, **fields)

    def _send_one_of_each(self):
        producer, new, now = self._producer, self._message, datetime.now()
        account = str(self._random.randrange(16))
        ordered = new(
            "ordered", "ledger", topic="Ledger", properties=self._last_in_order.get(account)
        )
        self._last_in_order[account] = {"after": ordered.keys[0]}
        results = [producer.send(ordered, order_key=account)]
        results += producer.send_batch([new("batch", "billing", size=1000) for _ in range(20)])
        results += map(
            producer.send,
            [
                new("plain", "billing"),
                new("large", "billing", "audit", size=50_000),
                new("delayed", "billing", delay_level=1),
                new("timed", "billing", deliver_at=now + timedelta(seconds=1)),
                # It outlives the log file that it was first stored in.
                new("distant", "billing", deliver_at=now + timedelta(seconds=1.5 * self._round_s)),
                new("retried", "billing"),
            ],
        )
        assert {result.status for result in results} == {SendStatus.OK}
        producer.send_oneway(new("oneway", "billing"))
        with producer.transaction(new("committed", "billing")):
            pass
        with suppress(ValueError), producer.transaction(new("rolled_back")):
            raise ValueError
        with suppress(KeyboardInterrupt), producer.transaction(new("checked", "billing")):
            raise KeyboardInterrupt  # which leaves it to the broker's check
        asking = new("request", topic="Asks")
        assert producer.request(asking, timeout=30).body == asking.body
        producer.send(new("poison"))

    def run_round(self):
        end_s = time.monotonic() + self._round_s
        while time.monotonic() < end_s:
            self._send_one_of_each()
            time.sleep(0.01)
        self.wait_for_all_but("distant")
        with self._broker.connect() as client:
            client.ok(requests.UpdateBrokerConfig(), b"fileReservedTime=0")
            client.ok(requests.DeleteExpiredLog())
            client.ok(requests.UpdateBrokerConfig(), b"fileReservedTime=72")

    def wait_for_all_but(self, excused):
        def is_settled():
            with self._lock:
                return all(kind == excused for owed in self._owed.values() for kind, _ in owed)

        wait_until(is_settled)
        with self._broker.connect() as client:
            wait_until(lambda: client.offsets("%DLQ%billing")[1] >= self.sent["poison"])


def soak(folder, rounds, round_s):
    """Returns what was sent, the count of duplicates, and the broker's usage after each round."""
    with LiveBroker(folder / "data", folder / "log", **SETTINGS) as broker:
        broker.start()
        with Soak(broker, round_s) as run:
            run.start()
            usages = []
            for _ in range(rounds):
                run.run_round()
                usages.append(Usage.of(broker.process.pid))
            run.wait_for_all_but(None)
        broker.stop()
        assert (run.faults, "Unhandled" in broker.log.read_text()) == ([], False)
        assert min(os.listdir(broker.store / "commitlog")) > "0" * 20, "retention never ran"
    return run.sent, run.duplicates, usages


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.live.soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    logging.disable(logging.WARNING)  # of the handlers that fail on purpose
    with tempfile.TemporaryDirectory() as folder:
        sent, duplicates, usages = soak(Path(folder), max(parser.parse_args().minutes, 3), 60)
    print(f"{sent.total():,} sent and accounted for, {duplicates:,} duplicates: {dict(sent)}")
    third = len(usages) // 3
    most = [Usage(*map(max, zip(*usages[n * third :][:third], strict=True))) for n in range(3)]
    print("The most in each third:", *most, sep="\n")
    if any(last > 1.1 * before + 10 for before, last in zip(*most[1:], strict=True)):
        raise SystemExit("That has not levelled off.")


if __name__ == "__main__":
    main()
