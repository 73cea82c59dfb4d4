"""This version beside the released one: as a pair, and taking turns on one store.

Brokers are driven only through the protocol and conf keys, so either's insides may change.
"""

from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest

from interop.harness import probe, release
from interop.harness.kinds import Txrocket
from interop.harness.release import Released
from interop.harness.waiting import wait_until
from txrocket import Message, SendStatus, blocking

pytestmark = [pytest.mark.without_java, pytest.mark.txrocket_only("Apache plays no part")]

TOPIC, GROUP = "Orders", "billing"
# Long enough for a broker to be ended before the timers that it was just given are due.
TIMER_S = 3
CONF = {
    "transactionTimeOut": 100,
    "transactionCheckInterval": 200,
    "transactionCheckMax": 1000,
    "flushConsumerOffsetInterval": 100,
    "promotionReadOnlyTime": 200,
}


@pytest.fixture(scope="module")
def _java_is_built():
    """Replaces the fixture that would build it."""


@pytest.fixture(scope="module", autouse=True)
def _release_is_unpacked():
    if reason := release.why_unavailable():
        pytest.skip(f"the released version cannot be run: {reason}")
    release.unpack()


class Undecided(BaseException):
    """Not an Exception, so that it leaves a transaction open."""


def conf_of_turn(turn):
    """Level 1 is short. Level `turn + 2` outlasts this turn, and is short for later ones."""
    return CONF | {"messageDelayLevel": " ".join(["1s"] * (turn + 1) + ["1h"])}


def after(seconds):
    return datetime.now(timezone.utc) + timedelta(seconds=seconds)


class History:
    """Gives work to one broker after another, and knows what the present one must hold."""

    def __init__(self, lab):
        self._lab = lab
        self.namesrv = lab.namesrv(Txrocket())
        self.turn = 0
        self.delivered = []  # the bodies that consumers can see
        self.pending = []  # those that the next broker must deliver
        self.receipts = []
        self.distant_timers = 0
        self.topics, self.deleted_topics = {TOPIC}, set()
        self.max_retries = self.offset = None

    def start_broker(self, kind, **conf):
        broker = self._lab.broker(kind, self.namesrv, **conf_of_turn(self.turn), **conf)
        runs_release = f"Running the code in {release.SOURCE / 'txrocket'}" in broker.log_lines()
        assert runs_release == isinstance(kind, Released)
        return broker

    def await_brokers(self, *brokers):
        addresses = {broker.address for broker in brokers}
        wait_until(lambda: self.namesrv.listed_brokers() == addresses, f"only {addresses}")

    def admin(self):
        return blocking.Admin(self.namesrv.address)

    def producer(self, check=lambda message: None):
        return blocking.Producer(
            self.namesrv.address, "shop", check_transaction=check, topics=[TOPIC]
        )

    def message(self, name, into=None, **options):
        """Its body is also its key, and is noted in the list `into`."""
        body = f"{name}-{self.turn}"
        if into is not None:
            into.append(body)
        return Message(TOPIC, body, keys=body, **options)

    def stored(self):
        with self.admin() as admin:
            return admin.messages_by_time(TOPIC, after(-3600), limit=1000)

    # Giving work

    def prepare(self, broker):
        """Make what `change_tables` will change or delete."""
        broker.create_topic(TOPIC, 1)
        broker.create_topic(f"Deleted{self.turn}", 1)
        with self.admin() as admin:
            admin.create_group(GROUP, max_retries=1)

    def send_every_kind(self):
        with self.producer() as producer:
            receipts = [
                producer.send(self.message("plain", self.delivered)),
                *producer.send_batch([self.message(f"batch{n}", self.delivered) for n in range(3)]),
            ]
            self.receipts += receipts
            assert {receipt.status for receipt in receipts} == {SendStatus.OK}
            producer.send(Message(f"Deleted{self.turn}", "x"))
            producer.send(self.message("delayed", self.delivered, delay_level=1))
            producer.send(self.message("timed", self.delivered, deliver_at=after(0.5)))
            with producer.transaction(self.message("committed", self.delivered)):
                pass
            with suppress(ValueError), producer.transaction(self.message("rolled-back")):
                raise ValueError

    def change_tables(self, broker):
        self.topics.add(created := f"Created{self.turn}")
        self.deleted_topics.add(deleted := f"Deleted{self.turn}")
        self.max_retries = 5 + self.turn
        with self.admin() as admin:
            admin.create_topic(created, 2)
            admin.delete_topic(deleted)
            admin.create_group(GROUP, max_retries=self.max_retries)
            admin.reset_offsets(GROUP, TOPIC, "last")
        self.offset = broker.committed_offset(GROUP, TOPIC)
        assert self.offset >= len(self.receipts)

    def leave_work_pending(self, broker):
        """End the broker straight after this."""
        self.await_deliveries(broker)
        with self.producer() as producer:
            producer.send(self.message("still-delayed", self.pending, delay_level=self.turn + 2))
            with suppress(Undecided), producer.transaction(self.message("open", self.pending)):
                raise Undecided
            producer.send(self.message("distant", deliver_at=after(3600)))
            self.distant_timers += 1
            cancelled = producer.send(self.message("cancelled", deliver_at=after(TIMER_S)))
            probe.cancel_timer(broker.address, TOPIC, cancelled.message_id)
            producer.send(self.message("still-timed", self.pending, deliver_at=after(TIMER_S)))
            # Once this is safe, so is all that came before it.
            assert producer.send(self.message("last", self.delivered)).status is SendStatus.OK
        self.turn += 1

    # Checking

    def await_deliveries(self, broker):
        wait_until(lambda: broker.max_offset(TOPIC) >= len(self.delivered), "the deliveries")

    def await_saved_offset(self, broker):
        """A kill may lose the commits since the last save."""
        saved = {"0": self.offset}
        wait_until(lambda: broker.saved_offsets(TOPIC, GROUP) == saved, "the offset to be saved")

    def has_tables(self, broker):
        topics = probe.topics(broker.address)
        return (
            topics >= self.topics
            and topics.isdisjoint(self.deleted_topics)
            and not any(map(broker.max_offset, self.deleted_topics))
            and probe.groups(broker.address)[GROUP]["retryMaxTimes"] == self.max_retries
            and broker.committed_offset(GROUP, TOPIC) == self.offset
        )

    def check_messages(self):
        """Each is there once, where its receipt said, and is found by its key and its id."""
        stored = self.stored()
        assert Counter(message.body.decode() for message in stored) == Counter(self.delivered)
        with self.admin() as admin:
            for receipt in self.receipts:
                message = stored[receipt.queue_offset]
                assert message.message_id == receipt.message_id
                assert admin.message(TOPIC, receipt.offset_message_id).body == message.body
            for body in self.delivered:
                assert [found.keys for found in admin.messages_by_key(TOPIC, body)] == [(body,)]

    def check_takeover(self, broker):
        """`broker` has all that the last one had, and delivers what that left pending, once."""
        assert self.has_tables(broker)
        asked = set()
        self.delivered += self.pending
        self.pending = []
        with self.producer(lambda message: asked.add(message.body.decode()) or True) as producer:
            # These come due after whatever might wrongly be delivered again.
            producer.send(self.message("later-delayed", self.delivered, delay_level=1))
            producer.send(self.message("later-timed", self.delivered, deliver_at=after(1)))
            self.await_deliveries(broker)
        assert asked == {f"open-{self.turn - 1}"}
        self.check_messages()
        assert probe.pending_timers(broker.address) == self.distant_timers


@pytest.mark.parametrize(
    ("master_kind", "slave_kind"),
    [(Released(), Txrocket()), (Txrocket(), Released())],
    ids=["released-master", "released-slave"],
)
def test_a_pair_replicates_and_its_slave_takes_over(lab, master_kind, slave_kind):
    history = History(lab)
    master = history.start_broker(master_kind, brokerRole="SYNC_MASTER")
    history.prepare(master)
    master.create_topic("Probes", 1)
    slave = history.start_broker(slave_kind, brokerRole="SLAVE", brokerId=1)
    with history.producer() as producer:
        wait_until(lambda: producer.send(Message("Probes", "x")).status is SendStatus.OK, "a slave")
    wait_until(lambda: GROUP in probe.groups(slave.address), "the first copy of the tables")
    assert "Deleted0" in probe.topics(slave.address)

    history.send_every_kind()
    history.change_tables(master)
    wait_until(lambda: history.has_tables(slave), "the changes to reach the slave")
    history.leave_work_pending(master)
    master.kill()
    history.await_brokers(slave)
    history.check_messages()

    slave.stop()
    slave.reconfigure(brokerRole="ASYNC_MASTER", brokerId=0, **conf_of_turn(history.turn))
    slave.start()
    wait_until(lambda: probe.is_writable(history.namesrv.address, TOPIC), "the promotion to end")
    history.check_takeover(slave)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_store_goes_from_the_released_version_to_this_one_and_back(lab, tmp_path, ending):
    history = History(lab)
    broker = history.start_broker(Released(), storePathRootDir=tmp_path)
    for next_kind in (Txrocket(), Released()):
        history.prepare(broker)
        history.send_every_kind()
        history.change_tables(broker)
        history.await_saved_offset(broker)
        history.leave_work_pending(broker)
        getattr(broker, ending)()
        history.await_brokers()
        broker = history.start_broker(next_kind, storePathRootDir=tmp_path)
        history.check_takeover(broker)
