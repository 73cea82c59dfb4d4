"""A whole replica set under traffic, with every fault that its promise allows for."""

from contextlib import suppress
from random import Random

from twisted.internet.defer import Deferred

from tests.simulation.model import Broken
from tests.simulation.set_traffic import QUEUES, Traffic
from tests.support.disk import SimulatedDisk
from tests.support.logs import no_traceback_logged
from tests.support.world.etcd import ETCD_IP
from tests.support.world.replica_set import NAME_SERVER_IP, World
from txrocket._errors import Unanswered
from txrocket.wire import requests


def run_failovers(seed):
    """Raises Broken. Returns the history, which has a few counts."""
    with no_traceback_logged():
        (history := _History(seed)).run()
    return history


class _History:
    def __init__(self, seed):
        random = Random(seed)
        size, least = random.choice(((2, 1), (3, 1), (3, 2), (3, 2), (4, 2)))
        self._syncs = random.random() < 0.7
        self._expires = random.random() < 0.2
        self.world = World(
            size,
            seed,
            minInSyncReplicas=least,
            flushDiskType="SYNC_FLUSH" if self._syncs else "ASYNC_FLUSH",
            mappedFileSizeCommitLog=8192 if self._expires else random.choice((8192, 65536)),
            flushConsumerOffsetInterval=1000 if self._expires else 5000,
            cleanResourceInterval=500 if self._expires else 10_000,
            fileReservedTime=0 if self._expires else 72,
            deleteWhen=";".join(map(str, range(24))),
        )
        self._random = self.world.random
        self.traffic = Traffic(self.world, self._expires)
        self._backups = {}
        self._damaged = set()  # the members that lack something that they had confirmed
        self._busy = set()  # those that are stopping
        self._faults = {
            self._kill: 3,
            self._crash_soon: 2,
            self._cut_power: 2,
            self._lose_disk: 1.5,
            self._pause: 2,
            self._partition: 3,
            self._stop_etcd: 0.7,
            self._hold_swaps: 1,
            self._switch_over: 1.5,
            self._stop: 1,
        }

    def run(self):
        world, random = self.world, self._random
        world.start().master().client.create_topic(reads=QUEUES)
        for _ in range(random.choice((2, 3, 4, 6))):
            self._work(random.choice((0.01, 0.1, 0.6)))
            for fault in random.choices(
                list(self._faults), list(self._faults.values()), k=random.choice((1, 1, 2))
            ):
                fault(self._victim())
                self._work(random.choice((0.002, 0.02, 0.2)))
            self._work(random.choice((0, 0.3, 2.5, 4.5)))
            self._mend(chance=0.75)
        self._finish()

    def _work(self, seconds):
        """In bursts, so that a fault often finds sends on their way."""
        for _ in range(steps := 2 + int(seconds * 1.5)):
            self.world.advance(seconds / steps)
            for _ in range(self._random.randint(1, 3)):
                self.traffic.act()
        self.world.advance(self._random.random() * 0.004)
        if self.traffic.complaints:
            raise self.traffic.complaints[0]

    def _victim(self):
        master = self.world.serving()
        is_master = master and self._random.random() < 0.6
        return master if is_master else self._random.choice(self.world.members)

    def _may_lose(self, victim):
        """Whether the promise still holds: another member in sync has all that it confirmed."""
        self._damaged -= {m for m in self._damaged if m.is_up and m.status().can_stand}
        whole = {m.member_id for m in self.world.members if m not in {*self._damaged, victim}}
        return all(whole & set(value.in_sync) for value in self.world.etcd.possible_values())

    def _kill(self, member):
        if member.is_up:
            if self._random.random() < 0.3:
                self._backups[member] = member.disk.backup()
            member.kill()

    def _crash_soon(self, member):
        """In the middle of whatever it then does on the disk, such as a cut."""
        left = self._random.choice((1, 3, 10, 30))
        broker, disk = member.broker, member.disk

        def before(operation, path):
            nonlocal left
            if (left := left - 1) == 0 and member.broker is broker:
                self._random.choice((self._kill, self._cut_power))(member)

        if member.is_up:
            disk.before = before

    def _cut_power(self, member):
        if member.is_up and (self._syncs or self._may_lose(member)):
            self._damaged |= set() if self._syncs else {member}
            member.cut_power()

    def _lose_disk(self, member):
        if self._may_lose(member):
            self._damaged.add(member)
            if member.is_up:
                member.kill()
            member.disk = self._backups.pop(member, None) or SimulatedDisk()

    def _pause(self, member):
        if member.is_up:
            member.pause()

    def _partition(self, member):
        others = [other.ip for other in self.world.members if other is not member]
        some = self._random.sample([*others, ETCD_IP, NAME_SERVER_IP], 2)
        far = self._random.choice((others, [ETCD_IP], [*others, ETCD_IP], [*others, ETCD_IP], some))
        self.world.network.cut(member.ip, *far)

    def _stop_etcd(self, _):
        self.world.etcd.is_down = True

    def _hold_swaps(self, _):
        self.world.etcd.holds_swaps = True

    def _switch_over(self, member):
        async def ask():
            with suppress(Unanswered):
                await member.client.ask(requests.HandOver())

        Deferred.fromCoroutine(ask())

    def _stop(self, member):
        if member.is_running and member.broker not in self._busy:
            self._busy.add(member.broker)
            Deferred.fromCoroutine(member.stop_in_order())

    def _mend(self, chance):
        world, etcd = self.world, self.world.etcd
        steps = [world.network.heal, etcd.land_swaps, lambda: setattr(etcd, "is_down", False)]
        for member in world.members:
            steps.append(lambda member=member: member.resume() if member.is_up else member.start())
        self._random.shuffle(steps)
        for step in steps:
            if self._random.random() < chance:
                step()
                world.advance(self._random.choice((0, 0.002, 0.05)))

    def _finish(self):
        world = self.world
        for member in world.members:
            member.disk.mend()
        self._mend(chance=1)
        world.wait_until(lambda: not any(m.broker in self._busy for m in world.members), 30)
        self._mend(chance=1)
        self.was_forced = not world.wait_until(world.serving, 15)
        if self.was_forced:
            self._force()
        if not world.wait_until(world.is_settled, 30):
            raise Broken(f"the set does not come to rest: {world.complaints()}")
        world.wait_until(lambda: not self.traffic.open_count, 30)
        world.advance(3)  # for the timers
        self.traffic.drain(world.master())
        world.settle()
        master = world.master()
        self.traffic.check(master)
        if self.traffic.complaints:
            raise self.traffic.complaints[0]
        if not world.wait_until(lambda: self._difference(master) is None, 2):
            raise Broken(self._difference(master))

    def _difference(self, master):
        for member in self.world.members:
            for its, masters in zip(member.tables(), master.tables(), strict=True):
                for key in (key for key in its | masters if its.get(key) != masters.get(key)):
                    return f"{member} has {key}: {its.get(key)}, not {masters.get(key)}"
            its_log, masters_log = member.log(), master.log()
            first = max(min(its_log), min(masters_log))
            if any(
                its_log.get(n) != masters_log.get(n) for n in its_log | masters_log if n >= first
            ):
                return f"the logs of {member} and {master} differ"
        return None

    def _force(self):
        """The one case that needs an operator: one member in sync has lost its disk, and the
        others have crashed under ASYNC_FLUSH, which they cannot tell from losing power.
        """
        world = self.world
        statuses = {member: member.status() for member in world.members}
        in_sync = [status for status in statuses.values() if status.is_in_sync]
        is_gone = len(in_sync) < len(world.etcd.value.in_sync)
        if not (is_gone and all(status.may_have_lost for status in in_sync)):
            raise Broken(f"nobody is elected: {world.complaints()}")
        whole = [m for m in statuses if statuses[m].is_in_sync and m not in self._damaged]
        best = max(whole, key=lambda member: (statuses[member].log_epoch, statuses[member].log_end))
        best.client.ok(requests.TakeOver(force=True))
