"""A model of etcd: one value, its revision, and leases."""

import itertools

from twisted.internet.defer import Deferred, fail

from tests.support.world.hosts import Process
from txrocket.broker.replication.elected.set_view import SetValue
from txrocket.broker.replication.electors.elector import ElectorUnavailable, Reading
from txrocket.wire import fastjson

ETCD_IP = "10.0.0.100"
_TIMEOUT_S = 2


class Etcd:
    def __init__(self, network):
        self.process = Process(network, ETCD_IP)
        self.reading = Reading(None, 0)
        self.is_down = False
        self.holds_swaps = False  # they time out, and land with `land_swaps`
        self.open_swaps = []  # each an expected reading and a value
        self._held_swaps = []
        self._leases = {}  # their length and their end, by id
        self._lease_ids = itertools.count(10**9)

    @property
    def value(self):
        return self.reading.value and fastjson.decode(self.reading.value, SetValue)

    def possible_values(self):
        """The value, and those that may yet take its place."""
        landing = [data for expected, data in self.open_swaps if expected == self.reading]
        return [self.value, *(fastjson.decode(data, SetValue) for data in landing)]

    def restore(self, reading):
        self.reading = reading
        self._leases.clear()

    def land_swaps(self):
        self.holds_swaps = False
        held, self._held_swaps = self._held_swaps, []
        for swap in held:
            self._land(swap)

    def swap(self, swap):
        if self.holds_swaps:
            self._held_swaps.append(swap)
            raise ElectorUnavailable("held")
        return self._land(swap)

    def _land(self, swap):
        self.open_swaps.remove(swap)
        if swap[0] == self.reading:
            self.reading = Reading(swap[1], self.reading.revision + 1)
        return self.reading

    def grant(self, seconds):
        self._leases[lease := next(self._lease_ids)] = seconds, self.process.seconds() + seconds
        return lease

    def has(self, lease):
        return self._leases.get(lease, (0, 0))[1] > self.process.seconds()

    def renew(self, lease):
        if self.has(lease):
            seconds = self._leases[lease][0]
            self._leases[lease] = seconds, self.process.seconds() + seconds
        return self.has(lease)

    def revoke(self, lease):
        self._leases.pop(lease, None)


class ModelElector:
    """One process's way to it. Either half of a call may be lost."""

    def __init__(self, etcd, process):
        self._etcd, self._process = etcd, process
        self._open = []
        self._is_closed = False

    def _call(self, operation, *arguments, if_lost=lambda: None):
        etcd, process, network = self._etcd, self._process, self._process.network
        if self._is_closed or process.is_dead:
            if_lost()
            return fail(ElectorUnavailable("the elector is closed"))
        self._open.append(done := Deferred())

        def end(outcome):
            if not done.called:
                timeout.cancel()
                self._open.remove(done)
                (done.errback if isinstance(outcome, Exception) else done.callback)(outcome)

        def serve():
            if etcd.is_down or not network.reaches(process.ip, ETCD_IP):
                if_lost()
                return
            try:
                process.callLater(network.latency_s(), end, operation(*arguments))
            except ElectorUnavailable:
                return

        timeout = process.callLater(_TIMEOUT_S, end, ElectorUnavailable("etcd does not answer"))
        etcd.process.callLater(network.latency_s(), serve)
        done.end = end
        return done

    def read(self):
        return self._call(lambda: self._etcd.reading)

    def swap(self, expected, value):
        swaps = self._etcd.open_swaps
        swaps.append(swap := (expected, value))
        return self._call(self._etcd.swap, swap, if_lost=lambda: swaps.remove(swap))

    def grant_lease(self, seconds):
        return self._call(self._etcd.grant, seconds)

    def renew_lease(self, lease):
        return self._call(self._etcd.renew, lease)

    def has_lease(self, lease):
        return self._call(self._etcd.has, lease)

    def revoke_lease(self, lease):
        return self._call(self._etcd.revoke, lease)

    async def close(self):
        self._is_closed = True
        for done in self._open[:]:
            done.end(ElectorUnavailable("the elector is closed"))
