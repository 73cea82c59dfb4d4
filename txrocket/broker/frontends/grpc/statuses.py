"""The one place where errors become the statuses of replies."""

from typing import Any, Final

from twisted.logger import Logger
from twisted.python.failure import Failure

from txrocket._errors import Refusal, RocketError
from txrocket.access.accounts import AccessDenied
from txrocket.wire.codes import PopCode, ResponseCode
from txrocket.wire.grpc_codes import Code

_log = Logger()

_BY_REMOTING_CODE: Final[dict[int, Code]] = {
    ResponseCode.SYSTEM_ERROR: Code.BAD_REQUEST,
    ResponseCode.SYSTEM_BUSY: Code.TOO_MANY_REQUESTS,
    ResponseCode.FLUSH_DISK_TIMEOUT: Code.MASTER_PERSISTENCE_TIMEOUT,
    ResponseCode.SLAVE_NOT_AVAILABLE: Code.HA_NOT_AVAILABLE,
    ResponseCode.FLUSH_SLAVE_TIMEOUT: Code.SLAVE_PERSISTENCE_TIMEOUT,
    ResponseCode.MESSAGE_ILLEGAL: Code.BAD_REQUEST,
    ResponseCode.NO_PERMISSION: Code.FORBIDDEN,
    ResponseCode.TOPIC_NOT_EXIST: Code.TOPIC_NOT_FOUND,
    ResponseCode.QUERY_NOT_FOUND: Code.NOT_FOUND,
    ResponseCode.SUBSCRIPTION_PARSE_FAILED: Code.ILLEGAL_FILTER_EXPRESSION,
    ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST: Code.CONSUMER_GROUP_NOT_FOUND,
    PopCode.INVALID_PARAMETER: Code.BAD_REQUEST,
    PopCode.NO_MESSAGE: Code.INVALID_RECEIPT_HANDLE,
    PopCode.POLLING_FULL: Code.TOO_MANY_REQUESTS,
}


def status_of(error: Exception) -> dict[str, Any]:
    """What a client is told of `error`. Our own faults go to the log and stay there."""
    code: int = Code.INTERNAL_SERVER_ERROR
    text = str(error)
    if isinstance(error, AccessDenied):
        code = Code.UNAUTHORIZED  # as on Apache, for a missing right too
    elif isinstance(error, Refusal):
        code = error.code if error.code > Code.OK else _BY_REMOTING_CODE.get(error.code, code)
    elif not isinstance(error, RocketError):
        _log.failure("A gRPC call failed", Failure(error))
        text = f"{type(error).__name__} in the server; its log has the details"
    return {"code": code, "message": text}
