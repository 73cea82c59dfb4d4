"""The workload, with a group that pops beside the one that pulls."""

from functools import partial

from tests.simulation.pop_book import DEAD_LETTERS, PopBook
from tests.simulation.workload import Workload
from tests.support.popping import jobs_in


class PopWorkload(Workload):
    def __init__(self, model, random):
        super().__init__(model, random)
        self._book = PopBook(random)
        self._life = 0
        self._popped_in_this_life = set()
        self._owed = set()  # bodies that were in flight when their file went

    def attach(self, rig):
        super().attach(rig)
        self._life += 1
        self._popped_in_this_life = set()

    def lose_power(self, was_synced):
        if not was_synced or self._model.may_have_gaps:
            self._book.forget_acks()

    def note_expiry(self, record):
        if record.topic == "Orders" and record.body in self._popped_in_this_life:
            self._owed.add(record.body)

    def _actions(self):
        return super()._actions() | {self._pop: 5, self._ack: 5, self._change: 1}

    def _pop(self):
        def popped(reply):
            self._book.note_popped(jobs := jobs_in(reply), finished)
            for job in jobs:
                self._model.observe(job.record)
                self._popped_in_this_life.add(job.body)

        finished = self._book.finished_for(self._life)
        self._ask(self._book.next_pop(wait_s=self._random.choice((0, 2))), on_success=popped)

    def _ack(self):
        def answered(job, asked_s, reply):
            self._book.note_answer(job, reply, self._life, asked_s, self._rig.clock.seconds())

        for job in self._book.take_some():
            self._book.note_asking(job)
            self._ask_and_hear(job.ack(), b"", partial(answered, job, self._rig.clock.seconds()))

    def _change(self):
        def changed(job, reply):
            self._book.held.append(job.renewed_by(reply))

        for job in self._book.take_some():
            self._ask(job.change(self._random.choice((0, 1, 5))), on_success=partial(changed, job))

    def finish(self):
        client = self._client
        if "Orders" not in self._rig.core.topics.by_name:
            return
        self._book.drain(client, self._rig.advance, self._life)
        queues = range(self._rig.core.topics.by_name["Orders"].read_queue_nums)
        kept = {body for queue in queues for body in client.bodies(queue=queue)}
        dead = {body for topic, body in +self._model.expired if topic == DEAD_LETTERS}
        dead.update(client.bodies(DEAD_LETTERS) if client.offsets(DEAD_LETTERS)[1] else ())
        self._book.check(kept | self._owed, dead)
