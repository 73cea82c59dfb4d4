"""A client that does a bit of everything, and tells the model what it hears back."""

from tests.simulation.model import QUEUES, TOPICS
from tests.support.broker import decision_request, log_offset, pull_request, send_request
from txrocket.loops import loops
from txrocket.runtime.disk import DiskUsage
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import BatchEntry, decode_record, encode_batch

COMMIT, ROLL_BACK = 8, 12
DELAYS_S = (1, 7)


class Workload:
    def __init__(self, model, random):
        self._model = model
        self._random = random
        self._decisions = {}  # what the producer of each half message means to do
        self._halves = []
        self._timers = []
        self.read_to = [0] * QUEUES
        self.has_filled_disk = False

    def attach(self, rig):
        self._rig, self._client = rig, rig.client
        self._waiting = {}
        self._is_deaf = False

    def forget_places(self):
        """For when acknowledged messages may have been cut from the log."""
        for message in self._model.messages.values():
            message.place, message.must_not_arrive, message.may_arrive = None, False, True
            message.is_doomed = True

    def detach(self):
        """The broker has died: what it has said so far counts, and nothing after."""
        self.listen()
        self._is_deaf = True

    def listen(self):
        for opaque in list(self._waiting) if not self._is_deaf else ():
            if reply := self._client.peek(opaque):
                self._waiting.pop(opaque)(reply)

    def lose_power(self, was_synced):
        """For a workload that keeps books of its own, as are the next two."""

    def note_expiry(self, record):
        pass

    def finish(self):
        pass

    def _ask(self, request, body=b"", on_success=lambda reply: None):
        def hear(reply):
            if reply.code == ResponseCode.SUCCESS and "slave" not in (reply.remark or ""):
                on_success(reply)

        self._ask_and_hear(request, body, hear)

    def _ask_and_hear(self, request, body, hear):
        self._waiting[self._client.begin(request, body)] = hear

    def act(self):
        actions = self._actions()
        self._random.choices(list(actions), list(actions.values()))[0]()

    def _actions(self):
        """With their weights."""
        return {
            self._send: 8,
            self._send_batch: 2,
            self._send_delayed: 2,
            self._send_timer: 2,
            self._cancel_timer: 1,
            self._send_half: 2,
            self._decide: 2,
            self.answer_checks: 1,
            self._consume: 3,
            self._send_back: 1,
            self._delete_topic: 0.3,
            self._change_disk_use: 0.7,
            self._sync: 1,
        }

    def _new(self, place=None, **facts):
        random = self._random
        topic, queue = place or (random.choice(TOPICS[:1] * 3 + TOPICS), random.randrange(QUEUES))
        return self._model.new(topic, queue, random.choice((0, 40, 700, 2500)), **facts)

    def _send_one(self, message, on_success, **properties):
        properties["KEYS"] = message.key
        if self._random.random() < 0.1:
            properties["padding"] = "p" * 1100  # so that a sector can fall inside the properties
        request = send_request(message.topic, message.queue, properties)
        self._ask(request, message.body, on_success)

    def _send(self):
        message = self._new()

        def stored(receipt):
            place = int(receipt.fields["queueOffset"]), log_offset(receipt)
            self._model.promise(message, must_arrive=True, place=place)

        self._send_one(message, stored)

    def _send_batch(self):
        first = self._new()
        batch = [first, *(self._new((first.topic, first.queue)) for _ in range(3))]

        def stored(receipt):
            first_offset = int(receipt.fields["queueOffset"])
            for number, message_id in enumerate(receipt.fields["msgId"].split(",")):
                place = first_offset + number, int(message_id[-16:], 16)
                self._model.promise(batch[number], must_arrive=True, place=place)

        body = encode_batch([BatchEntry(0, m.body, {"KEYS": m.key}) for m in batch])
        self._ask(send_request(first.topic, first.queue, batch=True), body, stored)

    def _send_delayed(self):
        level = self._random.randrange(len(DELAYS_S))
        message = self._new(waits=True, due_ms=self._rig.now_ms + DELAYS_S[level] * 1000)
        self._send_one(
            message, lambda _: self._model.promise(message, must_arrive=True), DELAY=str(level + 1)
        )

    def _send_timer(self):
        message = self._new(waits=True, due_ms=self._rig.now_ms + self._random.randint(1, 25_000))

        def stored(_):
            self._model.promise(message, must_arrive=True)
            self._timers.append(message)

        self._send_one(message, stored, TIMER_DELIVER_MS=str(message.due_ms), UNIQ_KEY=message.key)

    def _cancel_timer(self):
        if self._timers and (message := self._timers.pop()).due_ms > self._rig.now_ms:
            self._model.withdraw(message)
            self._ask(
                requests.CancelTimer(message.topic, message.key),
                on_success=lambda _: self._model.promise(message, must_not_arrive=True),
            )

    def _send_half(self):
        message = self._new(waits=True, may_arrive=False)
        decision = self._decisions[message] = self._random.choice((COMMIT, COMMIT, ROLL_BACK))

        def stored(receipt):
            # Even if its decision is lost, the producer will be asked for it.
            self._model.promise(message, must_arrive=decision == COMMIT)
            self._halves.append((message, receipt))

        self._send_one(message, stored, TRAN_MSG="true", PGROUP="shop", UNIQ_KEY=message.key)

    def _decide(self):
        if self._halves:
            message, receipt = self._random.choice(self._halves)  # often not for the first time
            message.may_arrive = self._decisions[message] == COMMIT
            self._ask(decision_request(receipt, self._decisions[message], message.key))

    def answer_checks(self):
        for check in self._client.asked(requests.CheckTransaction.code):
            message = self._model.messages[decode_record(check.body).body]
            message.may_arrive = self._decisions[message] == COMMIT
            asked = requests.read_request(check, requests.CheckTransaction)
            offsets = asked.tran_state_table_offset, asked.commit_log_offset
            self._ask(
                requests.EndTransaction("shop", *offsets, self._decisions[message], asked.msg_id)
            )

    def _consume(self):
        queue = self._random.randrange(QUEUES)

        def pulled(reply):
            for record in loops.decode_records(reply.body):
                self._model.observe(record)
                self._model.consumed.add(record.body)
            self.read_to[queue] = int(reply.fields["nextBeginOffset"])

        offset = max(
            self.read_to[queue], self._rig.core.store.lookup.offsets("Orders", queue).start
        )
        self._ask(
            pull_request(
                "Orders", queue, offset, commit_offset=self.read_to[queue], max_msg_nums=4
            ),
            on_success=pulled,
        )

    def _send_back(self):
        placed = [m for m in self._model.messages.values() if m.place and m.topic == "Orders"]
        if placed:
            message = self._random.choice(placed)
            self._ask(
                requests.SendBack(message.place[1], "billing", delay_level=1),
                on_success=lambda _: self._model.promise(message, must_be_retried=True),
            )

    def _delete_topic(self):
        doomed = self._model.doom("Scratch")

        def deleted(_):
            for message in doomed:
                self._model.promise(message, must_not_arrive=True)

        self._ask(requests.DeleteTopic("Scratch"), on_success=deleted)

    def _change_disk_use(self):
        percent = self._random.choice((10, 88, 88, 95))
        self.has_filled_disk |= percent > 85
        self._rig.disk.disk_usage = DiskUsage(percent, 100 - percent)

    def _sync(self):
        synced = self._model.sync_point()
        done = self._rig.broker.current_term().writes().log.writer.synced()
        done.addCallbacks(lambda _: self._is_deaf or synced(), lambda _: None)
