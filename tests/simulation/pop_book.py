"""What a group that pops has been told, and so what must come again and what must not."""

from collections import Counter

from tests.simulation.model import Broken
from tests.support.popping import VOID, pop_request

DEAD_LETTERS = "%DLQ%workers"
LONGEST_HIDDEN_S = 5
REPEATABLE_S = 1  # an ack is safe once its master has confirmed one that was asked this much later


class PopBook:
    """A `reign` is a number that rises with each new master, or each new life of the only one."""

    def __init__(self, random):
        self._random = random
        self.held = []
        self._ack_tries = Counter()  # by body, less those that were refused
        self._confirmed = {}  # by place and body: in which reign, and when
        self._safe = {}  # likewise, without the time

    def next_pop(self, **fields):
        choose = self._random.choice
        return pop_request(
            choose((1, 3, 32)),
            hidden_s=choose((0.2, 2, LONGEST_HIDDEN_S)),
            max_reconsume_times=choose((0, 1, 2)),
            **fields,
        )

    def take_some(self):
        """Most of those in hand, for an answer. The others are forgotten."""
        taken, self.held = self.held[:6], self.held[6:]
        return [job for job in taken if self._random.random() < 0.8]

    def finished_for(self, reign):
        """What a pop that is asked now must not get."""
        confirmed = {key for key, (its, _) in self._confirmed.items() if its == reign}
        return confirmed | {key for key, its in self._safe.items() if its <= reign}

    def note_popped(self, jobs, finished):
        self.held += jobs
        for job in jobs:
            if (job.place, job.body) in finished:
                raise Broken(f"{job.body[:12]!r} was acknowledged, and has come again")

    def note_asking(self, job):
        self._ack_tries[job.body] += 1

    def note_answer(self, job, reply, reign, asked_s, now_s):
        """`reign` is None if it is not known who has answered."""
        if reply.code == VOID:
            self._ack_tries[job.body] -= 1
        elif reply.code == 0 and reign is not None and not reply.remark:
            for key, (its, when_s) in self._confirmed.items():
                if its == reign and when_s < asked_s - REPEATABLE_S:
                    self._safe[key] = reign
            self._confirmed[job.place, job.body] = reign, now_s

    def forget_acks(self):
        self._confirmed, self._safe = {}, {}

    def drain(self, client, advance, reign):
        advance(LONGEST_HIDDEN_S + 0.1)
        while jobs := client.pop(max_reconsume_times=100):
            self.note_popped(jobs, self.finished_for(reign))
            for job in jobs:
                self.note_asking(job)
                client.ack(job)
        advance(1)

    def check(self, owed, dead):
        """Of bodies."""
        if left := [body[:12] for body in owed if not self._ack_tries[body] and body not in dead]:
            raise Broken(f"{left} were neither acknowledged nor made dead letters")
