"""One history: a few lives of a broker, each ended by a stop, a kill or a power cut."""

import errno
from contextlib import contextmanager, nullcontext, suppress
from random import Random
from unittest import mock

from tests.simulation.model import QUEUES, RETRY_TOPIC, TOPICS, Broken, Model
from tests.simulation.pop_workload import PopWorkload
from tests.simulation.workload import DELAYS_S, Workload
from tests.support.broker import ROOT, Rig
from tests.support.disk import SimulatedDisk, os_error
from tests.support.logs import no_traceback_logged
from tests.support.machine import START_S
from txrocket._errors import StartError
from txrocket.loops import loops
from txrocket.runtime import open_files
from txrocket.runtime.disk import DiskUsage
from txrocket.store.derived import checkpoints, index, queue_files
from txrocket.wire.errors import Malformed

FALLIBLE = ("write", "sync", "sync_folder", "sync_tree", "create", "rename")


def run_history(seed, ignores_sync=lambda path: False, may_pop=True):
    """Raises Broken. `ignores_sync` takes the effect out of syncs, to show that this would.

    With an odd seed, a second group pops.
    """
    random, workload = Random(seed), PopWorkload if may_pop and seed % 2 else Workload
    with random_limits(random), no_traceback_logged():
        _History(random, ignores_sync, workload).run()


@contextmanager
def random_limits(random):
    """Small limits let a short history reach what only a large store would."""
    with (
        mock.patch.object(checkpoints, "DUE_RECORDS", random.choice((4, 16, 32768))),
        mock.patch.object(index, "_MAX_UNSLOTTED_ENTRIES", random.choice((3, 10**6))),
        mock.patch.object(open_files, "MAX_READ_FILES", random.choice((2, 256))),
        mock.patch.object(queue_files, "MAX_SYNCED_SINGLY", random.choice((0, 2, 16))),
    ):
        yield


def random_keys(random, sync_flush):
    return {
        "flushDiskType": "SYNC_FLUSH" if sync_flush else "ASYNC_FLUSH",
        "mappedFileSizeCommitLog": random.choice((8192, 12_000, 32_768)),
        "mappedFileSizeConsumeQueue": random.choice((60, 1200)),
        "maxHashSlotNum": random.choice((3, 200)),
        "maxIndexNum": random.choice((12, 90)),
        "messageDelayLevel": " ".join(f"{seconds}s" for seconds in DELAYS_S),
        "cleanResourceInterval": 3000,
        "flushConsumerOffsetInterval": 2000,
        "flushDelayOffsetInterval": 4000,
        "transactionTimeOut": 2000,
        "transactionCheckInterval": 5000,
        "transactionCheckMax": 1000,
    }


def step_some(rig, random):
    """Let the threads get a little further, in any order."""
    for _ in range(random.choice((0, 1, 4, 12))):
        if workers := rig.machine.busy_workers():
            random.choice(workers).half_step()


class _History:
    def __init__(self, random, ignores_sync, workload):
        self._random = random
        self._ignores_sync = ignores_sync
        self._sync_flush = random.random() < 0.7
        self._keys = random_keys(random, self._sync_flush)
        self._model = Model(self._sync_flush)
        self._workload = workload(self._model, random)
        self._disk = SimulatedDisk()
        self._now_s = START_S

    def run(self):
        for _ in range(self._random.randint(2, 4)):
            self._live()
        self._arm(crash_after=None, fault_chance=0)
        rig = self._start()
        for _ in range(8):
            rig.advance(5)
            self._workload.answer_checks()
        rig.advance(2)
        self._check(rig, is_drained=True)
        self._workload.finish()

    def _live(self):
        random = self._random
        # A third of the lives may end before the start is over.
        self._arm(
            random.randrange(60) if random.random() < 0.3 else None, random.choice((0, 0, 0.02))
        )
        rig = None
        with suppress(StartError) if self._fault_chance else nullcontext():
            rig = self._start()
            if self._remains is None:
                self._arm(random.randrange(400), random.choice((0, 0, 0.01, 0.05)))
                self._work(rig)
                self._now_s = max(self._now_s, rig.clock.seconds())
        if self._remains is None:
            self._crash()
        if rig:  # or the garbage collector would end its requests, in the middle of a later life
            rig.settle()
        self._disk = self._remains
        self._now_s += random.choice((0, 0.5, 9))

    def _start(self):
        self._is_attached = False
        rig = Rig(self._disk, self._now_s, **self._keys)
        if self._remains is None:
            self._arm(crash_after=None, fault_chance=0)
            self._workload.attach(rig)
            self._is_attached = True
            rig.client.join_producers()
            self._check(rig, is_drained=False)
        return rig

    def _work(self, rig):
        random = self._random
        for _ in range(random.randint(10, 70)):
            if self._remains is not None:
                return
            self._workload.act()
            step_some(rig, random)
            if random.random() < 0.3:
                rig.clock.advance(random.choice((0, 0.3, 1.1, 3.1)))
            self._workload.listen()
        if self._remains is None and random.random() < 0.3:
            rig.client.connection.pause("stopping")
            rig.stop()

    def _arm(self, crash_after, fault_chance):
        self._countdown, self._fault_chance = crash_after, fault_chance
        self._remains = None
        self._disk.before, self._disk.ignores_sync = self._before, self._ignores_sync

    def _before(self, operation, path):
        if self._remains is not None:  # the dead broker runs on, to no effect
            return
        if self._countdown == 0:
            self._model.may_repeat |= path.parent.name == "commitlog" and operation != "sync"
            self._crash()
            return
        if self._countdown is not None:
            self._countdown -= 1
        if operation in FALLIBLE and self._random.random() < self._fault_chance:
            self._model.may_repeat = True
            raise os_error(self._random.choice((errno.EIO, errno.ENOSPC)))
        if operation == "remove" and path.parent.name == "commitlog":
            self._note_expiry(path)

    def _note_expiry(self, path):
        """Only the oldest file goes to retention, and only with the disk that full."""
        is_oldest = self._disk.names(path.parent)[0] == path.name
        if is_oldest and self._workload.has_filled_disk:
            data = memoryview(self._disk.read_all(path))
            with suppress(Malformed):  # the file's end mark
                while size := int.from_bytes(data[:4], "big"):
                    record, data = loops.decode_record(data[:size]), data[size:]
                    self._model.expired[record.topic, record.body] += 1
                    self._workload.note_expiry(record)

    def _crash(self):
        if self._is_attached:
            self._workload.detach()
        if self._random.random() < 0.6:
            self._remains = self._disk.after_power_cut(self._random)
            self._model.lose_unsynced()
            self._model.may_repeat = True
            self._model.may_have_gaps |= _has_torn_checkpoint(self._remains)
            self._workload.lose_power(self._sync_flush)
        else:
            self._remains = self._disk.after_kill()

    def _check(self, rig, is_drained):
        check_broker(rig, self._model, self._workload, self._random, is_drained)


def _has_torn_checkpoint(disk):
    """Recovery then takes the store for Apache's, and cannot tell how far the log was synced."""
    stamps = disk.read_all(ROOT / "checkpoint") if disk.size(ROOT / "checkpoint") else b""
    return stamps[:24] != stamps[24:48]


def check_broker(rig, model, workload, random, is_drained):
    client, everything = rig.client, []
    rig.disk.disk_usage = DiskUsage(1, 99)
    queues = [(topic, queue) for topic in TOPICS for queue in range(QUEUES)]
    for topic, queue in [*queues, (RETRY_TOPIC, 0)]:
        start, end = client.offsets(topic, queue)
        records = client.read_all(topic, queue, start) if end else []
        committed = client.stored_offset(topic, queue)
        model.check_queue(records, start, end, committed)
        everything += records
        if topic == "Orders":
            workload.read_to[queue] = committed
    model.check_nothing_lost(everything, is_drained)
    for record in random.sample(everything, min(len(everything), 6)):
        if record not in client.by_key(record.properties["KEYS"], record.topic, max_num=64):
            raise Broken(f"{record.properties['KEYS']} is not found by its key")
