"""The runbooks of docs/maintenance.md, followed with real processes under load."""

import json
import stat
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta, timezone
from itertools import count

import pytest
from click.testing import CliRunner

from interop.harness import probe, release
from interop.harness.kinds import SCRIPTS, Txrocket
from interop.harness.process import clean_environment
from interop.harness.release import Released
from interop.harness.waiting import wait_until
from txrocket import Message, RocketError, SendStatus, blocking
from txrocket.cli import main

pytestmark = [pytest.mark.without_java, pytest.mark.txrocket_only("Apache plays no part")]

SENDERS = 2
CONF = {
    "mappedFileSizeCommitLog": 256 * 1024,
    "flushConsumerOffsetInterval": 200,
    "transactionTimeOut": 100,
    "transactionCheckInterval": 200,
    "transactionCheckMax": 1000,
}
# Long enough for a backup to be taken before then.
HIDDEN_S = 15


@pytest.fixture(scope="module")
def _java_is_built():
    """Replaces the fixture that would build it."""


class Undecided(BaseException):
    """Not an Exception, so that it leaves a transaction open."""


def after(seconds):
    return datetime.now(timezone.utc) + timedelta(seconds=seconds)


def txrocket(*arguments, status=0):
    command = [SCRIPTS / "txrocket", *map(str, arguments)]
    ran = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert ran.returncode == status, ran
    return ran.stderr if status else ran.stdout


class Load(ExitStack):
    """Senders of numbered messages, each of which sends one again until it gets SEND_OK."""

    def __init__(self, namesrv):
        super().__init__()
        self.acknowledged = []
        self._is_over = threading.Event()
        self._producer = self.enter_context(blocking.Producer(namesrv.address, "load"))
        pool = self.enter_context(ThreadPoolExecutor(SENDERS))
        for sender in range(SENDERS):
            self.callback(pool.submit(self._send, sender).result)
        self.callback(self._is_over.set)

    def _send(self, sender):
        for number in count():
            body = f"{sender} {number} ".encode().ljust(500, b".")
            while not self._is_stored(body):
                if self._is_over.wait(0.05):
                    return
            self.acknowledged.append(body)
            if self._is_over.wait(0.005):
                return

    def _is_stored(self, body):
        with suppress(RocketError):
            return self._producer.send(Message("Orders", body)).status is SendStatus.OK
        return False

    def await_more(self, more=100):
        wanted = len(self.acknowledged) + more
        wait_until(lambda: len(self.acknowledged) >= wanted, f"{more} more sends")


def stored(namesrv, topic):
    with blocking.Admin(namesrv.address) as admin:
        return [found.body for found in admin.messages_by_time(topic, after(-3600), limit=10**6)]


def leave_work_waiting(namesrv):
    with blocking.Producer(namesrv.address, "shop") as producer:
        producer.send(Message("Waiting", "timer", deliver_at=after(HIDDEN_S)))
        with suppress(Undecided), producer.transaction(Message("Waiting", "transaction")):
            raise Undecided
        producer.send(Message("Waiting", "distant", deliver_at=after(3600)))


def check_waiting_work_is_done(namesrv, broker):
    def commit(message):
        return True

    with blocking.Producer(namesrv.address, "shop", check_transaction=commit, topics=["Waiting"]):
        wait_until(lambda: broker.max_offset("Waiting") >= 2, "the timer and the transaction")
    assert Counter(stored(namesrv, "Waiting")) == {b"timer": 1, b"transaction": 1}
    assert probe.pending_timers(broker.address) == 1


def workers(namesrv):
    return blocking.SimpleConsumer(
        namesrv.address, "workers", {"Jobs": "*"}, start_from="first", invisible_for=HIDDEN_S
    )


def test_a_backup_taken_under_load_restores_all_that_came_before_it(lab, tmp_path):
    backup, restored = tmp_path / "backup", tmp_path / "restored"
    namesrv = lab.namesrv(Txrocket())
    broker = lab.broker(Txrocket(), namesrv, **CONF)
    for topic, queues in {"Orders": 4, "Waiting": 1, "Jobs": 1}.items():
        broker.create_topic(topic, queues)

    with Load(namesrv) as load, blocking.Admin(namesrv.address) as admin:
        load.await_more(500)
        txrocket("backup", broker.store, backup, "--wait", 0)
        first_parts = set(backup.glob("log-*"))

        leave_work_waiting(namesrv)
        with blocking.Producer(namesrv.address) as producer:
            producer.send_batch([Message("Jobs", body) for body in ("done", "in flight")])
        with workers(namesrv) as consumer:
            done, _ = consumer.receive(2, timeout=10)
            consumer.ack(done)
        admin.create_group("billing")
        admin.reset_offsets("billing", "Orders", "last")
        offsets = [broker.committed_offset("billing", "Orders", queue) for queue in range(4)]
        before = list(load.acknowledged)
        txrocket("backup", broker.store, backup, "--wait", 1)
        assert len(load.acknowledged) > len(before)
    assert (broker.max_offset("Waiting"), min(offsets) > 0) == (0, True)
    broker.kill()

    assert first_parts < set(backup.glob("log-*"))
    assert "is whole" in txrocket("restore", backup, "--check")
    assert "is not empty" in txrocket("restore", backup, broker.store, status=1)
    txrocket("restore", backup, restored)
    assert "no problems" in txrocket("store", "check", restored)
    made = [backup, restored, *backup.iterdir(), *restored.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600, 0o700}

    wait_until(lambda: not namesrv.listed_brokers(), "the name server to drop the broker")
    broker = lab.broker(Txrocket(), namesrv, storePathRootDir=restored, **CONF)
    assert set(before) <= set(stored(namesrv, "Orders"))
    assert [broker.committed_offset("billing", "Orders", queue) for queue in range(4)] == offsets
    with workers(namesrv) as consumer:
        # Its attempt is counted only if the broker knew that it was in flight.
        returned = consumer.receive(2, timeout=2 * HIDDEN_S)
        assert [(job.body, job.retry_count) for job in returned] == [(b"in flight", 1)]
    check_waiting_work_is_done(namesrv, broker)

    (part := min(first_parts)).write_bytes(part.read_bytes()[:-1])
    assert f"{part} is damaged" in txrocket("restore", backup, tmp_path / "other", status=1)
    assert not (tmp_path / "other").exists()


def await_slave_caught_up(namesrv):
    """As the runbook has it: the slave's LOG END reaches what the master's was a moment ago."""

    def log_ends():
        sets = json.loads(
            CliRunner().invoke(main, ["replicas", "-n", namesrv.address, "--json"]).stdout
        )
        return {m["role"]: m["log_end"] or 0 for found in sets for m in found["members"]}

    master_end = wait_until(lambda: log_ends().get("master"), "the master's log end")
    wait_until(lambda: log_ends().get("replica", 0) >= master_end, "the slave to catch up")


def upgrade(server):
    server.stop()
    server.install(Txrocket())
    server.start()
    assert server.log_lines().count(f"Running the code in {release.SOURCE / 'txrocket'}") == 1


def test_a_pair_is_upgraded_from_the_released_version_one_node_at_a_time(lab, tmp_path):
    if reason := release.why_unavailable():
        pytest.skip(f"the released version cannot be run: {reason}")
    release.unpack()
    namesrvs = [lab.namesrv(Released()) for _ in range(2)]
    namesrv = namesrvs[0]
    master = lab.broker(Released(), *namesrvs, brokerRole="SYNC_MASTER", **CONF)
    slave = lab.broker(Released(), *namesrvs, brokerRole="SLAVE", brokerId=1, **CONF)
    master.create_topic("Orders", 4)
    master.create_topic("Waiting", 1)
    consumed = set()
    billing = blocking.PushConsumer(
        namesrv.address,
        "billing",
        {"Orders": "*"},
        lambda message: consumed.add(message.body),
        start_from="first",
    )

    with billing:
        with Load(namesrv) as load:
            load.await_more()
            leave_work_waiting(namesrv)
            before = list(load.acknowledged)
            txrocket("backup", master.store, tmp_path / "backup", "--wait", 1)
            for each in namesrvs:
                upgrade(each)
                wait_until(lambda its=each: len(its.listed_brokers()) == 2, "both to register")
                load.await_more()
            for broker in (slave, master):
                upgrade(broker)
                await_slave_caught_up(namesrv)
                load.await_more()
        acknowledged = set(load.acknowledged)
        wait_until(lambda: acknowledged <= consumed, "every acknowledged message to be consumed")
    check_waiting_work_is_done(namesrv, master)
    assert acknowledged <= set(stored(namesrv, "Orders"))

    ends = [master.max_offset("Orders", queue) for queue in range(4)]
    assert [master.committed_offset("billing", "Orders", queue) for queue in range(4)] == ends
    await_slave_caught_up(namesrv)
    lab.end(slave, master)
    assert log_of(slave.store) == log_of(master.store)
    txrocket("restore", tmp_path / "backup", tmp_path / "restored")
    for store in (master.store, slave.store, tmp_path / "restored"):
        assert "no problems" in txrocket("store", "check", store)
    assert before[-1] in b"".join(log_of(tmp_path / "restored").values())


def log_of(store):
    return {path.name: path.read_bytes() for path in sorted((store / "commitlog").iterdir())}
