"""Responses to sends: the most frequent frame, so the usual one is filled into a template."""

from txrocket.wire import fastjson
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.codes import VERSION, ResponseCode
from txrocket.wire.frames import RESPONSE, Command, encode_frame, frame_json
from txrocket.wire.records import Record


class ReceiptEncoder:
    def __init__(self, region: str, trace_on: bool) -> None:
        self._constant_fields = {"MSG_REGION": region, "TRACE_ON": str(trace_on).lower()}
        constants = fastjson.encode(self._constant_fields)[1:-1].decode().replace("%", "%%")
        self._template = (
            f'{{"code":%d,"extFields":{{{constants},'
            '"msgId":"%s","queueId":"%d","queueOffset":"%d"},'
            f'"flag":{RESPONSE},"language":"PYTHON","opaque":%d,"version":{VERSION}}}'
        )

    def encode(
        self,
        request: Command,
        records: list[Record],
        queue_id: int,
        code: int = ResponseCode.SUCCESS.value,
    ) -> bytes:
        """The frame that tells the sender of `request` where its `records` were stored."""
        first = records[0]
        if len(records) == 1:
            ids = offset_message_id(first.store_host, first.log_offset)
        else:
            ids = ",".join([offset_message_id(r.store_host, r.log_offset) for r in records])
        if not request.binary:
            header = self._template % (code, ids, queue_id, first.queue_offset, request.opaque)
            return frame_json(header.encode())
        fields = {"msgId": ids, "queueId": str(queue_id), "queueOffset": str(first.queue_offset)}
        fields |= self._constant_fields
        return encode_frame(
            Command(code, fields, opaque=request.opaque, flag=RESPONSE, binary=True)
        )
