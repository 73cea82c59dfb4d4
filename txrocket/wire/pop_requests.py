"""The requests of pop consumption, which came with RocketMQ 5."""

from txrocket.wire.codes import MAX_POP_COUNT
from txrocket.wire.requests import AboutQueue, Count, Int32, Int64, Name, Request, refuse_if


class AboutGroupsQueue(AboutQueue):
    consumer_group: str


class GetPollingInfo(AboutGroupsQueue):
    code = 200055


class Peek(AboutGroupsQueue):
    code = 200052
    max_msg_nums: Int32 = MAX_POP_COUNT


class Notification(AboutGroupsQueue):
    code = 200054
    poll_time: Int64 = 0
    # Apache ends the poll by the client's clock, unless this is 0. We never do.
    born_time: Int64 = 0
    order: bool = False
    attempt_id: Name | None = None
    is_lite_consumer: bool | None = None

    def __post_init__(self) -> None:
        refuse_if(self.lite_topic or self.is_lite_consumer, "the consumer", "lite topics")


class Pop(Notification):
    """txrocket's answer has `deadLetters`, as it sets spent messages aside by itself."""

    code = 200050
    max_msg_nums: Int32 = MAX_POP_COUNT
    invisible_time: Int64 = 60_000
    init_mode: Int32 = 1  # 0 starts a new group at the oldest message
    exp_type: str | None = None
    exp: str | None = None
    # txrocket's own field, in place of the group's retryMaxTimes.
    max_reconsume_times: Count | None = None


class Ack(AboutGroupsQueue):
    code = 200051
    extra_info: str
    offset: Int64


class ChangeInvisibleTime(Ack):
    code = 200053
    invisible_time: Int64
    # txrocket's own field: the message was not tried, so its return is not a failure.
    untried: bool = False
    suspend: bool | None = None  # the same, from 5.5
    failure: str | None = None  # also ours: it becomes a dead letter at once, for this reason


class BatchAck(Request):
    code = 200151


class QueryAssignment(Request):
    code = 400


class SetRequestMode(Request):
    code = 401


class GetFlight(AboutGroupsQueue):
    """txrocket's own: what has become of one message in a group that pops."""

    code = 9013
    offset: Int64
