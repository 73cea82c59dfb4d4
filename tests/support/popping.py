"""Popping in frames, for any client that has `call`."""

from typing import NamedTuple

from txrocket.loops import loops
from txrocket.wire import fastjson, pop_requests
from txrocket.wire.codes import ALL_QUEUES, PopCode, ResponseCode
from txrocket.wire.pop import AckedRun, BatchAckBody, RequestMode, as_bits
from txrocket.wire.records import Record

VOID = PopCode.NO_MESSAGE


class Job(NamedTuple):
    """A popped message, and what its handle is made of."""

    record: Record
    group: str
    stamp: int

    @property
    def body(self):
        return self.record.body

    @property
    def retries(self):
        return self.record.reconsume_times

    @property
    def place(self):
        return self.record.queue_id, self.record.queue_offset

    def _naming(self):
        queue, offset = self.place
        handle = f"{offset} {self.stamp} 30000 0 0 broker-a {queue} {offset}"
        return self.record.topic, queue, self.group, handle, offset

    def ack(self):
        return pop_requests.Ack(*self._naming())

    def change(self, seconds, **fields):
        return pop_requests.ChangeInvisibleTime(*self._naming(), int(seconds * 1000), **fields)

    def renewed_by(self, reply):
        return self._replace(stamp=int(reply.fields["popTime"]))


def pop_request(
    count=32, hidden_s=30, wait_s=0, topic="Orders", queue=ALL_QUEUES, group="workers", **fields
):
    fields = {"init_mode": 0, "poll_time": int(wait_s * 1000)} | fields
    return pop_requests.Pop(
        topic, queue, group, max_msg_nums=count, invisible_time=int(hidden_s * 1000), **fields
    )


def jobs_in(reply, group="workers"):
    assert reply.code in (ResponseCode.SUCCESS, PopCode.POLLING_TIMEOUT), reply.remark
    stamp = int(reply.fields["popTime"])
    return [Job(record, group, stamp) for record in loops.decode_records(reply.body)]


def batch_ack(jobs):
    """The request and its body."""
    runs = {}
    for job in jobs:
        queue, offset = job.place
        runs.setdefault((job.group, job.record.topic, queue, job.stamp), []).append(offset)
    acks = [
        AckedRun(group, topic, min(offsets), queue, stamp, as_bits(min(offsets), offsets))
        for (group, topic, queue, stamp), offsets in runs.items()
    ]
    return pop_requests.BatchAck(), fastjson.encode(BatchAckBody(acks))


def mode_request(mode="POP", sharing=0, topic="Orders", group="workers"):
    """The request and its body."""
    return pop_requests.SetRequestMode(), fastjson.encode(RequestMode(topic, group, mode, sharing))


def bodies_of(jobs):
    return [job.body for job in jobs]


class Popping:
    def pop(self, *arguments, **keywords):
        request = pop_request(*arguments, **keywords)
        return jobs_in(self.call(request), request.consumer_group)

    def pop_all(self, **keywords):
        jobs = []
        while more := self.pop(**keywords):
            jobs += more
        return jobs

    def ack(self, *jobs):
        for job in jobs:
            self.ok(job.ack())

    def hide(self, job, seconds, **fields):
        return job.renewed_by(self.ok(job.change(seconds, **fields)))
