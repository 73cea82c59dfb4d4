"""Responses to sends: the most frequent frame, so the usual one is filled into a template."""

from txrocket.wire import fastjson
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.codes import VERSION
from txrocket.wire.frames import RESPONSE, Command, encode_frame, frame_json
from txrocket.wire.names import TIMER_TOPIC
from txrocket.wire.properties import REAL_TOPIC, TIMER_OUT_MS, UNIQ_KEY
from txrocket.wire.recall import recall_handle
from txrocket.wire.records import Record

# A request, its stored records, and the queue that their sender is told of.
Stored = tuple[Command, list[Record], int]


class ReceiptEncoder:
    def __init__(self, broker_name: str, region: str, trace_on: bool) -> None:
        self._broker_name = broker_name
        self._constant_fields = {"MSG_REGION": region, "TRACE_ON": str(trace_on).lower()}
        constants = fastjson.encode(self._constant_fields)[1:-1].decode().replace("%", "%%")
        self._template = (
            f'{{"code":CODE,"extFields":{{"msgId":"HOST%016X",{constants},'
            '"queueId":"%d","queueOffset":"%d"},'
            f'"flag":{RESPONSE},"language":"PYTHON","opaque":%d,"version":{VERSION}}}'
        ).encode()

    def fields(self, records: list[Record], queue_id: int) -> dict[str, str]:
        ids = ",".join([offset_message_id(r.store_host, r.log_offset) for r in records])
        place = {
            "msgId": ids,
            "queueId": str(queue_id),
            "queueOffset": str(records[0].queue_offset),
        }
        if records[0].topic == TIMER_TOPIC:
            timer = records[0].properties
            place["recallHandle"] = recall_handle(
                timer[REAL_TOPIC], self._broker_name, timer[TIMER_OUT_MS], timer[UNIQ_KEY]
            )
        return place | self._constant_fields

    def encode(self, code: int, store_host: bytes, sends: list[Stored]) -> bytes:
        """The frames that tell a sender where its messages were stored."""
        template = self._template.replace(b"CODE", b"%d" % code, 1)
        template = template.replace(b"HOST", store_host.hex().upper().encode(), 1)
        frames = []
        for request, records, queue_id in sends:
            record = records[0]
            if request.binary or len(records) > 1 or record.topic == TIMER_TOPIC:
                reply = Command(code, self.fields(records, queue_id), opaque=request.opaque)
                reply.flag, reply.binary = RESPONSE, request.binary
                frames.append(encode_frame(reply))
            else:
                values = record.log_offset, queue_id, record.queue_offset, request.opaque
                frames.append(frame_json(template % values))
        return b"".join(frames)
