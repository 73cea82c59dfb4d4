"""Clients of a replica set that go to any member, and all that they have been told."""

import itertools
from collections import Counter
from contextlib import suppress

from twisted.internet.defer import Deferred

from tests.simulation.model import Broken
from tests.simulation.pop_book import DEAD_LETTERS, PopBook
from tests.support.broker import decision_request, log_offset, pull_request, send_request
from tests.support.popping import jobs_in
from txrocket._errors import Unanswered
from txrocket.loops import loops
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import LockedQueues, MessageQueue, QueuesToLock
from txrocket.wire.codes import ResponseCode

QUEUES = 3
_OK = ResponseCode.SUCCESS
_LOCK_S = 60


def _reign_of(member):
    """Its epoch, if it is a master or takes itself for one."""
    return (
        member.broker.current_term().epoch
        if member.is_up and member.broker.roles.is_serving
        else None
    )


class Traffic:
    def __init__(self, world, expires):
        """With `expires`, the brokers delete each log file as soon as they may."""
        self._expires = expires
        self._world, self._random = world, world.random
        self._numbers = itertools.count()
        self.promised = {}  # by queue and offset: the body that was acknowledged or read there
        self.owed = set()  # bodies that waited, and must be delivered exactly once
        self.topics = {}  # the queues of each that is known to have been created
        self.acknowledged = self.open_count = 0
        self.complaints = []
        self._writers = {}  # by epoch
        self._locks = {}  # by queue: the owner, and when it asked
        self._positions = dict.fromkeys(range(QUEUES), 0)
        self._target = world.members[0]
        self._pops = PopBook(world.random)
        self._actions = {
            self._send: 10,
            self._read: 4,
            self._send_timer: 1,
            self._transact: 1,
            self._create_topic: 0.4,
            self._delete_topic: 0.2,
            self._lock: 0.7,
            self._pop: 3,
            self._ack: 3,
        }

    def act(self):
        """Mostly it goes to the master, or to one that was that until lately."""
        world, random = self._world, self._random
        if random.random() < 0.3:
            self._target = world.serving() or self._target
        member = self._target if random.random() < 0.85 else random.choice(world.members)
        (action,) = random.choices(list(self._actions), list(self._actions.values()))
        Deferred.fromCoroutine(self._try(action, member))

    async def _try(self, action, member):
        self.open_count += 1
        try:
            with suppress(Unanswered):
                await action(member)
        except Broken as broken:
            self.complaints.append(broken)
        self.open_count -= 1

    def _body(self, kind):
        size = self._random.choice((0, 0, 0, 300, 3000))
        return b"%s %d " % (kind, next(self._numbers)) + b"." * size

    def _promise(self, queue, offset, body):
        if (earlier := self.promised.setdefault((queue, offset), body)) != body:
            raise Broken(f"offset {offset} of queue {queue} was {earlier[:20]}, then {body[:20]}")

    def _note_writer(self, receipt):
        """A message's id names the broker that stored it."""
        ip = ".".join(map(str, bytes.fromhex(receipt.fields["msgId"][:8])))
        member = next(member for member in self._world.members if member.ip == ip)
        history = member.last_broker.roles._membership.now.history
        if epochs := [epoch for epoch in history if epoch.start <= log_offset(receipt)]:
            writer = ip, epochs[-1].tag
            if self._writers.setdefault(epochs[-1].number, writer) != writer:
                raise Broken(f"two masters have acknowledged in epoch {epochs[-1].number}")

    async def _send(self, member):
        queue, body = self._random.randrange(QUEUES), self._body(b"plain")
        receipt = await member.client.ask(send_request(queue=queue), body)
        if receipt.code == _OK:
            self.acknowledged += 1
            self._note_writer(receipt)
            self._promise(queue, int(receipt.fields["queueOffset"]), body)

    async def _send_timer(self, member):
        body = self._body(b"waiting")
        waits = self._random.choice(({"DELAY": "1"}, {"TIMER_DELAY_MS": "2500"}))
        if (await member.client.ask(send_request(properties=waits), body)).code == _OK:
            self.owed.add(body)

    async def _transact(self, member):
        body, half = self._body(b"waiting"), {"TRAN_MSG": "true", "PGROUP": "shop"}
        receipt = await member.client.ask(send_request(properties=half, sys_flag=4), body)
        for decider in (member, self._target) if receipt.code == _OK else ():
            if (await decider.client.ask(decision_request(receipt))).code == _OK:
                self.owed.add(body)

    async def _read(self, member):
        queue = self._random.randrange(QUEUES)
        offset = self._positions[queue]
        reply = await member.client.ask(
            pull_request(queue=queue, offset=offset, commit_offset=offset)
        )
        if reply.code == ResponseCode.PULL_OFFSET_MOVED:
            if (moved_to := int(reply.fields["nextBeginOffset"])) < offset or not self._expires:
                raise Broken(
                    f"a consumer at offset {offset} of queue {queue} was sent to {moved_to}"
                )
            self._positions[queue] = max(self._positions[queue], moved_to)
        for record in loops.decode_records(reply.body) if reply.code == _OK else ():
            self._promise(queue, record.queue_offset, record.body)
            self._positions[queue] = max(self._positions[queue], record.queue_offset + 1)

    async def _pop(self, member):
        finished = self._pops.finished_for(_reign_of(member) or 0)
        if (reply := await member.client.ask(self._pops.next_pop())).code == _OK:
            self._pops.note_popped(jobs := jobs_in(reply), finished)
            for job in jobs:
                self._promise(*job.place, job.body)

    async def _ack(self, member):
        network = self._world.network
        for job in self._pops.take_some():
            reign, asked_s = _reign_of(member), network.now_s
            self._pops.note_asking(job)
            reply = await member.client.ask(job.ack())
            reign = reign if reign == _reign_of(member) else None
            self._pops.note_answer(job, reply, reign, asked_s, network.now_s)

    def drain(self, master):
        self._pops.drain(master.client, self._world.advance, _reign_of(master))

    async def _create_topic(self, member):
        name, count = f"topic-{next(self._numbers)}", self._random.randint(5, 16)
        if (await member.client.ask(requests.UpdateTopic(name, count, count))).code == _OK:
            await member.client.ask(send_request(name), b"")
            self.topics[name] = count

    async def _delete_topic(self, member):
        if names := [name for name, count in self.topics.items() if count]:
            del self.topics[name := self._random.choice(names)]
            if (await member.client.ask(requests.DeleteTopic(name))).code == _OK:
                self.topics[name] = None

    async def _lock(self, member):
        queue = MessageQueue("broker-a", self._random.randrange(QUEUES), "Orders")
        client_id, asked_s = self._random.choice("ab"), self._world.network.now_s
        body = fastjson.encode(
            QueuesToLock(consumer_group="billing", client_id=client_id, mq_set=[queue])
        )
        reply = await member.client.ask(requests.LockQueues(), body)
        if reply.code == _OK and fastjson.encode(LockedQueues([queue])) == reply.body:
            owner, since_s = self._locks.get(queue, (client_id, 0))
            if owner != client_id and self._world.network.now_s < since_s + _LOCK_S:
                raise Broken(f"two clients hold the lock of queue {queue.queue_id}")
            self._locks[queue] = client_id, asked_s

    def check(self, master):
        """Against a master of a set that has come to rest."""
        stored = {
            (queue, record.queue_offset): record.body
            for queue in range(QUEUES)
            for record in master.client.read_all(queue=queue)
        }
        starts = [master.client.offsets(queue=q)[0] * self._expires for q in range(QUEUES)]
        kept = {(q, offset): b for (q, offset), b in self.promised.items() if offset >= starts[q]}
        if lost := [place for place, body in kept.items() if stored.get(place) != body]:
            raise Broken(f"{len(lost)} messages are lost, such as at {lost[0]}")
        bodies = list(stored.values())
        if twice := [body[:20] for body, count in Counter(bodies).items() if count > 1]:
            raise Broken(f"{twice} were stored twice")
        if not self._expires and (never := [body[:20] for body in self.owed - set(bodies)]):
            raise Broken(f"{never} waited, and are lost")
        has_dead = DEAD_LETTERS in master.core.topics.by_name
        self._pops.check(bodies, master.client.bodies(DEAD_LETTERS) if has_dead else ())
        for name, count in self.topics.items():
            topic = master.core.topics.by_name.get(name)
            if (topic and topic.write_queue_nums) != count:
                raise Broken(f"{name} should have {count} queues, and is {topic}")
        for queue, position in self._positions.items():
            if master.core.offsets.of("billing", "Orders").get(queue, 0) > position:
                raise Broken(f"the group's offset in queue {queue} skips messages")
