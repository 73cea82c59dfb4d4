"""A clock that stands still, and threads that run only when told."""

from collections import deque
from typing import NamedTuple

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.python.failure import Failure
from zope.interface import implementer

from tests.support.disk import SimulatedDisk
from txrocket.runtime.machine import IWorker, Machine

START_S = 1_800_000_000


class _Outcome(NamedTuple):
    result: object  # or a Failure


def _outcome_of(job):
    try:
        return _Outcome(job())
    except Exception:
        return _Outcome(Failure())


@implementer(IWorker)
class ManualWorker:
    def __init__(self):
        self.jobs = deque()
        self.is_held = False

    def run(self, job):
        self.jobs.append((job, done := Deferred()))
        return done

    def step(self):
        job, done = self.jobs.popleft()
        done.callback(job.result if isinstance(job, _Outcome) else _outcome_of(job).result)

    def half_step(self):
        """Run the next job but keep its outcome back, as the reactor may be busy when it ends."""
        job, done = self.jobs[0]
        if isinstance(job, _Outcome):
            self.step()
        else:
            self.jobs[0] = _outcome_of(job), done

    def stop(self):
        pass


class FakeMachine(Machine):
    @classmethod
    def new(cls, disk=None, now_s=START_S):
        clock = Clock()
        clock.advance(now_s)
        return cls(clock, disk or SimulatedDisk(), *(ManualWorker() for _ in range(4)))

    def busy_workers(self):
        workers = (self.syncer, self.saver, self.housekeeper, self.readers)
        return [worker for worker in workers if worker.jobs and not worker.is_held]

    def settle(self):
        """Run all that can run without time passing."""
        self.clock.advance(0)
        while workers := self.busy_workers():
            workers[0].step()
            self.clock.advance(0)

    def advance(self, seconds):
        """Let time pass, stopping at each timer on the way."""
        end_s = self.clock.seconds() + seconds
        self.settle()
        while (calls := self.clock.getDelayedCalls()) and calls[0].getTime() <= end_s:
            self.clock.rightNow = max(calls[0].getTime(), self.clock.seconds())
            self.settle()
        self.clock.rightNow = end_s
        self.settle()

    def wait(self, awaitable):
        outcomes = []
        Deferred.fromCoroutine(_await(awaitable)).addBoth(outcomes.append)
        self.settle()
        assert outcomes, "it is still waiting"
        if isinstance(outcomes[0], Failure):
            outcomes[0].raiseException()
        return outcomes[0]


async def _await(awaitable):
    return await awaitable
