"""The strings by which a client names a popped message or a transaction.

Each holds all that is needed to find it again, so it works after a restart or a failover.
"""

import re
from typing import Final

from txrocket._errors import Refusal
from txrocket.broker.popping.acks import Handle
from txrocket.broker.publishing.transactions import HalfMessage
from txrocket.wire.errors import quoted
from txrocket.wire.grpc_codes import Code
from txrocket.wire.records import Record

_RECEIPT_HANDLE: Final = re.compile(r"([0-9]{1,9})-([0-9]{1,18})-([0-9]{1,18})")
_TRANSACTION_ID: Final = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")


def receipt_handle(handle: Handle) -> str:
    return f"{handle.key[1]}-{handle.offset}-{handle.stamp}"


def read_receipt_handle(group: str, topic: str, text: str) -> Handle:
    if not (match := _RECEIPT_HANDLE.fullmatch(text)):
        raise Refusal(Code.INVALID_RECEIPT_HANDLE, f"{quoted(text)} is not a receipt handle")
    return Handle(group, (topic, int(match[1])), int(match[2]), int(match[3]))


def transaction_id(half: Record) -> str:
    return f"{half.log_offset}-{half.queue_offset}"


def read_transaction_id(topic: str, message_id: str, text: str) -> HalfMessage:
    if not (match := _TRANSACTION_ID.fullmatch(text)):
        raise Refusal(Code.INVALID_TRANSACTION_ID, f"{quoted(text)} is not a transaction id")
    return HalfMessage(topic, int(match[1]), int(match[2]), message_id)
