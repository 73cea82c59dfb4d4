"""Two broker objects that trade roles again and again, with messages waiting all the while."""

from random import Random

from twisted.internet.defer import Deferred

from tests.simulation.history import check_broker, random_keys, step_some
from tests.simulation.model import Broken, Model
from tests.simulation.workload import Workload
from tests.support.broker import Rig
from tests.support.logs import no_traceback_logged
from tests.support.network import AS_SLAVE, Pair, log_of


def run_role_changes(seed):
    """Raises Broken."""
    with no_traceback_logged():
        _RoleChanges(Random(seed)).run()


class _Producers(Workload):
    """Without consumers, who under static roles may see a message that a failover then loses."""

    def _actions(self):
        left_out = self._consume, self._change_disk_use, self._sync
        actions = super()._actions() | {self._send: 2, self._send_batch: 0.5}
        return {action: weight for action, weight in actions.items() if action not in left_out}


class _RoleChanges:
    def __init__(self, random):
        self._random = random
        keys = random_keys(random, sync_flush=random.random() < 0.7) | {
            "haMasterAddress": AS_SLAVE["haMasterAddress"],
            "promotionReadOnlyTime": random.choice((0, 1000)),
        }
        self._pair = Pair(
            Rig(**keys, brokerRole="SYNC_MASTER"),
            Rig(**keys | AS_SLAVE),
            has_streams=random.random() < 0.7,
        )
        self._model = Model(sync_flush=True)  # as no power is cut
        self._workload = _Producers(self._model, random)

    def run(self):
        pair = self._pair
        for _ in range(8):
            self._work()
            self._random.choice((self._fail_over, self._fail_over, self._step_down_and_up))()
        self._attach()
        for _ in range(20):
            pair.advance(2)
            self._workload.answer_checks()
        pair.advance(2)
        check_broker(pair.master, self._model, self._workload, self._random, is_drained=True)
        if log_of(pair.master) != log_of(pair.slave):
            raise Broken("the two logs differ")

    def _attach(self):
        self._workload.attach(self._pair.master)
        self._pair.master.client.join_producers()

    def _work(self):
        pair, random = self._pair, self._random
        self._attach()
        pair.master.disk.is_cold = random.random() < 0.3  # so that reads are caught half-way
        for _ in range(random.randint(5, 25)):
            self._workload.act()
            step_some(pair.master, random)
            if random.random() < 0.1:  # the master goes on with work that its slave will not have
                pair.is_log_held = not pair.is_log_held
            if random.random() < 0.6:
                pair.advance(random.choice((0, 0, 0.5, 1.5)))
            self._workload.listen()

    def _fail_over(self):
        """The slave takes over with the log that it has, and the master cuts its own to that."""
        pair = self._pair
        old, new = pair.master, pair.slave
        pair.cut()
        new.settle()
        common_end = new.core.store.lookup.written_end
        self._change(new, new.broker.roles.become_master(waits_for_slave=True))
        self._change(old, old.broker.roles.become_replica(1, truncate_to=common_end))
        pair.master, pair.slave = new, old
        self._resume()

    def _step_down_and_up(self):
        """With nobody to take over, so that it goes on from its own log."""
        pair = self._pair
        master, pair.master = pair.master, None
        pair.cut()
        self._change(master, master.broker.roles.become_replica(1))
        for rig in (master, pair.slave):
            rig.advance(3)
        master.network.tcpClients.clear()
        self._change(master, master.broker.roles.become_master(waits_for_slave=True))
        pair.master = master
        self._resume()

    def _change(self, rig, change):
        """The last master's clients go on meanwhile."""
        outcomes = []
        Deferred.fromCoroutine(change).addBoth(outcomes.append)
        for _ in range(self._random.randrange(4)):
            self._workload.act()
            step_some(rig, self._random)
        rig.settle()
        self._workload.listen()
        if outcomes != [None]:
            raise Broken(f"the change of role gave {outcomes}")

    def _resume(self):
        self._pair.is_log_held = False
        self._pair.advance(1.5)
        self._workload.listen()
