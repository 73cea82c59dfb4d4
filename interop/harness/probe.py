"""Just enough of the protocol to ask a server how it is. Shares no code with txrocket."""

import base64
import hmac
import json
import re
import socket
import struct
from collections.abc import Mapping
from typing import Any

_VERSION = 407
_QUERY_CONSUMER_OFFSET = 14
_UPDATE_AND_CREATE_TOPIC = 17
_GET_ALL_TOPICS = 21
_GET_MAX_OFFSET = 30
_GET_ROUTE = 105
_GET_CLUSTER_INFO = 106
_UPDATE_AND_CREATE_GROUP = 200
_GET_ALL_GROUPS = 201
_CREATE_USER = 3001
_CREATE_ACL = 3006
_LIST_TIMERS = 9001
_CANCEL_TIMER = 9002

# An access key and its secret.
Keys = tuple[str, str]


class Refused(Exception):
    """The server answered with a code other than success."""


def connect(address: str, timeout_s: float = 10) -> socket.socket:
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout_s)


def encode_request(
    code: int, fields: Mapping[str, object], body: bytes = b"", opaque: int = 0
) -> bytes:
    header = {
        "code": code,
        "extFields": {name: str(value) for name, value in fields.items()},
        "flag": 0,
        "language": "JAVA",
        "opaque": opaque,
        "version": _VERSION,
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack(">II", 4 + len(text) + len(body), len(text)) + text + body


def parse_fastjson(text: str) -> Any:
    """Read JSON in which integer keys may lack their quotes."""
    return json.loads(re.sub(r"([{,]\s*)(\d+):", r'\1"\2":', text))


def listed_brokers(namesrv: str) -> set[str]:
    """The addresses of the brokers that a name server knows."""
    _, body = _request(namesrv, _GET_CLUSTER_INFO, {})
    brokers = parse_fastjson(body.decode())["brokerAddrTable"].values()
    return {address for broker in brokers for address in broker["brokerAddrs"].values()}


def routed_brokers(namesrv: str, topic: str) -> set[str]:
    """The names of the brokers on a topic's route."""
    try:
        _, body = _request(namesrv, _GET_ROUTE, {"topic": topic})
    except Refused:
        return set()
    return {queues["brokerName"] for queues in parse_fastjson(body.decode())["queueDatas"]}


def is_writable(namesrv: str, topic: str) -> bool:
    _, body = _request(namesrv, _GET_ROUTE, {"topic": topic})
    return any(queues["perm"] & 2 for queues in parse_fastjson(body.decode())["queueDatas"])


def create_topic(
    broker: str,
    topic: str,
    read_queues: int,
    write_queues: int,
    message_type: str | None = None,
    keys: Keys | None = None,
) -> None:
    fields = {
        "topic": topic,
        "defaultTopic": "TBW102",
        "readQueueNums": read_queues,
        "writeQueueNums": write_queues,
        "perm": 6,
        "topicFilterType": "SINGLE_TAG",
        "topicSysFlag": 0,
        "order": "false",
    }
    if message_type:
        fields["attributes"] = f"+message.type={message_type}"
    _request(broker, _UPDATE_AND_CREATE_TOPIC, fields, keys=keys)


def create_group(broker: str, config: Mapping[str, object], keys: Keys | None = None) -> None:
    _request(broker, _UPDATE_AND_CREATE_GROUP, {}, json.dumps(config).encode(), keys)


def create_apache_user(broker: str, keys: Keys, rules: list[dict[str, object]]) -> None:
    """For Apache 5.3.3, which keeps its accounts in a database and reads no plain_acl.yml."""
    name, password = keys
    user = {"username": name, "password": password, "userType": "Normal"}
    _request(broker, _CREATE_USER, {"username": name}, json.dumps(user).encode())
    acl = {"subject": f"User:{name}", "policies": [{"policyType": "Custom", "entries": rules}]}
    _request(broker, _CREATE_ACL, {"subject": acl["subject"]}, json.dumps(acl).encode())


def topics(broker: str) -> set[str]:
    _, body = _request(broker, _GET_ALL_TOPICS, {})
    return set(parse_fastjson(body.decode())["topicConfigTable"])


def groups(broker: str) -> dict[str, Any]:
    """The settings of each, by its name."""
    _, body = _request(broker, _GET_ALL_GROUPS, {})
    return parse_fastjson(body.decode())["subscriptionGroupTable"]


def pending_timers(broker: str) -> int:
    header, _ = _request(broker, _LIST_TIMERS, {})
    return int(header["extFields"]["pendingCount"])


def cancel_timer(broker: str, topic: str, message_id: str) -> None:
    _request(broker, _CANCEL_TIMER, {"topic": topic, "msgId": message_id})


def max_offset(broker: str, topic: str, queue_id: int) -> int:
    header, _ = _request(broker, _GET_MAX_OFFSET, {"topic": topic, "queueId": queue_id})
    return int(header["extFields"]["offset"])


def committed_offset(broker: str, group: str, topic: str, queue_id: int) -> int:
    """Unlike a Java consumer, this asks without joining the group and taking a share of it."""
    fields = {"consumerGroup": group, "topic": topic, "queueId": queue_id}
    header, _ = _request(broker, _QUERY_CONSUMER_OFFSET, fields)
    return int(header["extFields"]["offset"])


def _signed(fields: Mapping[str, object], body: bytes, keys: Keys) -> dict[str, object]:
    fields = {**fields, "AccessKey": keys[0]}
    content = "".join(str(fields[name]) for name in sorted(fields)).encode() + body
    signature = base64.b64encode(hmac.digest(keys[1].encode(), content, "sha1")).decode()
    return {**fields, "Signature": signature}


def _request(
    address: str,
    code: int,
    fields: Mapping[str, object],
    body: bytes = b"",
    keys: Keys | None = None,
) -> tuple[Any, bytes]:
    if keys:
        fields = _signed(fields, body, keys)
    with connect(address) as connection, connection.makefile("rb") as stream:
        connection.sendall(encode_request(code, fields, body))
        if len(prefix := stream.read(8)) < 8:
            raise ConnectionError(f"{address} closed the connection")
        frame_length, header_length = struct.unpack(">II", prefix)
        header = json.loads(stream.read(header_length))
        body = stream.read(frame_length - 4 - header_length)
    if header["code"] != 0:
        raise Refused(f"{address} answered {code} with {header['code']}: {header.get('remark')}")
    return header, body
