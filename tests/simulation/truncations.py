"""A log is cut back at a random record, through crashes, and must leave what a rebuild would."""

import errno
from collections import defaultdict
from contextlib import suppress
from random import Random

from twisted.internet.defer import Deferred

from tests.simulation.history import FALLIBLE, random_keys, random_limits, step_some
from tests.simulation.model import Broken, Model
from tests.simulation.workload import Workload
from tests.support.broker import ROOT, Rig
from tests.support.disk import os_error
from tests.support.logs import no_traceback_logged
from tests.support.network import AS_SLAVE, log_of
from txrocket._errors import StartError
from txrocket.loops import loops
from txrocket.runtime.disk import DiskUsage
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.tools.check import check_store
from txrocket.wire.entries import QUEUE_ENTRY
from txrocket.wire.errors import Malformed
from txrocket.wire.names import TABLE_NOTES_TOPIC
from txrocket.wire.properties import lookup_keys
from txrocket.wire.records import encode_record


def run_truncation(seed, ignores_sync=lambda path: False):
    """Raises Broken."""
    random = Random(seed)
    with random_limits(random), no_traceback_logged():
        _Truncations(random, ignores_sync).run()


class _Truncations:
    def __init__(self, random, ignores_sync):
        self._random = random
        self._ignores_sync = ignores_sync
        self._keys = random_keys(random, sync_flush=random.random() < 0.5)
        self._keys["promotionReadOnlyTime"] = 0
        self._workload = Workload(Model(sync_flush=True), random)
        self._ever_stored = {}  # by topic and key, for looking up what must be gone too

    def run(self):
        rig = Rig(**self._keys)
        for _ in range(2):  # so that offsets that were cut are used again
            self._work(rig)
            rig = self._cut(rig)
            self._check(rig)
            rig.machine.wait(rig.broker.roles.become_master(waits_for_slave=False))
        self._work(rig)
        rig.stop()
        if problems := [*check_store(rig.disk, rig.config, lambda *_: None).problems(rig.config)]:
            raise Broken(problems)
        self._check(self._as_slave(rig, rig.disk))

    def _work(self, rig):
        self._workload.attach(rig)
        self._workload.forget_places()
        for _ in range(self._random.randint(5, 50)):
            self._workload.act()
            step_some(rig, self._random)
            rig.clock.advance(self._random.choice((0, 0, 0, 1.1)))
            self._workload.listen()
        rig.disk.disk_usage = DiskUsage(1, 99)
        rig.settle()

    def _as_slave(self, rig, disk):
        """With no master, so that it writes nothing."""
        return Rig(disk, rig.clock.seconds(), **self._keys | AS_SLAVE)

    def _cut(self, rig):
        """Returns a broker that has the store afterwards."""
        random, roles = self._random, rig.broker.roles
        rig.machine.wait(roles.become_replica(1))
        lookup, before = rig.core.store.lookup, self._records(rig)
        ends = [record.log_offset + len(encode_record(record)) for record in before]
        starts = [record.log_offset for record in before]
        old_end, cut_at = lookup.written_end, random.choice([lookup.log_start, *starts, *ends])

        outcomes = []
        self._arm(rig.disk, random.randrange(120))
        Deferred.fromCoroutine(roles.become_replica(1, cut_at)).addBoth(outcomes.append)
        rig.settle()
        was_confirmed = self._remains is None and outcomes == [None]
        if outcomes != [None]:
            outcomes[0].trap(StoreUnavailable)
        if not was_confirmed or random.random() < 0.5:
            rig = self._start_again(rig)
        rig.disk.mend()

        end, after = rig.core.store.lookup.written_end, self._records(rig)
        if end != cut_at and (was_confirmed or end != old_end):
            raise Broken(f"the log was to be cut from {old_end} to {cut_at}, and ends at {end}")
        if after != [record for record in before if record.log_offset < end]:
            raise Broken(f"the log is not what it was up to {end}")
        return rig

    def _start_again(self, rig):
        """The starts, which may have to finish the cut, can crash too."""
        disk = rig.disk
        while True:
            disk = self._remains or self._crashed(disk)
            self._arm(disk, self._random.choice((self._random.randrange(60), None)))
            try:
                started = self._as_slave(rig, disk)
            except StartError:
                if not self._has_failed:
                    raise
            else:
                if self._remains is None and not self._has_failed:
                    return started

    def _arm(self, disk, countdown):
        """After so many changes the disk fails one, or the broker crashes."""
        self._remains, self._has_failed = None, False
        is_crash = self._random.random() < 0.8

        def before(operation, _):
            nonlocal countdown
            if countdown is None or (countdown := countdown - 1) >= 0:
                return
            if is_crash:
                countdown, self._remains = None, self._crashed(disk)
            elif operation in FALLIBLE:
                countdown, self._has_failed = None, True
                raise os_error(errno.EIO)

        disk.before, disk.ignores_sync = before, self._ignores_sync

    def _crashed(self, disk):
        is_power_cut = self._random.random() < 0.7
        return disk.after_power_cut(self._random) if is_power_cut else disk.after_kill()

    def _records(self, rig):
        """Read from the files, by other means than the store's."""
        records = []
        for data in map(memoryview, log_of(rig).values()):
            with suppress(Malformed):  # the file's end mark
                while size := int.from_bytes(data[:4], "big"):
                    records.append(loops.decode_record(data[:size]))
                    data = data[size:]
            if any(data[8:]):
                raise Broken("there are bytes beyond the end of the log")
        for record in records:
            self._ever_stored |= {(record.topic, key): [] for key in lookup_keys(record.properties)}
        return records

    def _check(self, rig):
        """Against the log itself, and against a store that has been rebuilt from it."""
        alive = []
        for record in self._records(rig):
            if record.topic == TABLE_NOTES_TOPIC:
                alive = [other for other in alive if other.topic.encode() != record.body]
            alive.append(record)
        queues, keys = defaultdict(list), {key: [] for key in self._ever_stored}
        for record in alive:
            queues[record.topic, record.queue_id].append(record)
            for key in set(lookup_keys(record.properties)):
                keys[record.topic, key].append(record.log_offset)

        for topic in rig.disk.names(ROOT / "consumequeue"):
            _check_no_stale_entries(rig, topic)
        emptied = rig.disk.after_kill()
        for name in ("consumequeue", "index"):
            emptied.remove(ROOT / name)
        for name, store in ("cut", rig), ("rebuilt", self._as_slave(rig, emptied)):
            found_queues, found_keys = _contents(store, keys)
            if found_queues != queues:
                raise Broken(f"the queues of the {name} store are not those of its log")
            if found_keys != keys:
                raise Broken(f"the keys of the {name} store are not those of its log")


def _check_no_stale_entries(rig, topic):
    """Apache takes a queue to end where its entries do."""
    for name in rig.disk.names(folder := ROOT / "consumequeue" / topic):
        end = rig.core.store.lookup.offsets(topic, int(name)).stop * QUEUE_ENTRY.size
        for base in rig.disk.names(folder / name):
            if any(rig.disk.read_all(folder / name / base)[max(end - int(base), 0) :]):
                raise Broken(f"queue {name} of {topic} has entries beyond its end")


def _contents(rig, keys):
    lookup, wait, queues = rig.core.store.lookup, rig.machine.wait, {}
    for queue in list(lookup.queues()):
        if offsets := lookup.offsets(*queue.key):
            queues[queue.key] = [wait(lookup.record(queue, offset)) for offset in offsets]
    found = {key: wait(lookup.by_key(*key, range(2**62), 999, 2**30)) for key in keys}
    return queues, {
        key: [loops.decode_record(data).log_offset for data in records]
        for key, records in found.items()
    }
