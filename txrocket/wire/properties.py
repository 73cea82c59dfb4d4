"""Message properties: `name 0x01 value`, joined by 0x02, with no escaping."""

from typing import Final

TAGS: Final = "TAGS"
KEYS: Final = "KEYS"
UNIQ_KEY: Final = "UNIQ_KEY"
WAIT: Final = "WAIT"
CLUSTER: Final = "CLUSTER"

# Where a message that waits in a system topic is bound for.
REAL_TOPIC: Final = "REAL_TOPIC"
REAL_QID: Final = "REAL_QID"

DELAY: Final = "DELAY"
TIMER_DELAY_SEC: Final = "TIMER_DELAY_SEC"
TIMER_DELAY_MS: Final = "TIMER_DELAY_MS"
TIMER_DELIVER_MS: Final = "TIMER_DELIVER_MS"
START_DELIVER_TIME: Final = "__STARTDELIVERTIME"
TIMER_OUT_MS: Final = "TIMER_OUT_MS"
TIMER_DEL_UNIQKEY: Final = "TIMER_DEL_UNIQKEY"

RETRY_TOPIC: Final = "RETRY_TOPIC"
ORIGIN_MESSAGE_ID: Final = "ORIGIN_MESSAGE_ID"
FAILURE: Final = "__FAILURE"  # txrocket's own: why it became a dead letter

TRAN_MSG: Final = "TRAN_MSG"
PGROUP: Final = "PGROUP"
CHECK_IMMUNITY: Final = "CHECK_IMMUNITY_TIME_IN_SECONDS"
CHECK_TIMES: Final = "TRANSACTION_CHECK_TIMES"
TRAN_PREPARED_QUEUE_OFFSET: Final = "TRAN_PREPARED_QUEUE_OFFSET"

REPLY_TO_CLIENT: Final = "REPLY_TO_CLIENT"
PUSH_REPLY_TIME: Final = "PUSH_REPLY_TIME"
CORRELATION_ID: Final = "CORRELATION_ID"
TTL: Final = "TTL"

# Fields of a gRPC message for which a record has no place.
MESSAGE_GROUP: Final = "__SHARDINGKEY"
BORN_HOST: Final = "__BORNHOST"
TRACE_CONTEXT: Final = "TRACE_CONTEXT"

# Programs neither set nor see these. Immunity and the dead letters' origins are theirs to use.
SYSTEM_PROPERTIES: Final = frozenset(
    {TAGS, KEYS, UNIQ_KEY, WAIT, CLUSTER, REAL_TOPIC, REAL_QID, DELAY, TRAN_MSG, PGROUP}
    | {TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS, START_DELIVER_TIME, TIMER_OUT_MS}
    | {CHECK_TIMES, TRAN_PREPARED_QUEUE_OFFSET, REPLY_TO_CLIENT, PUSH_REPLY_TIME, CORRELATION_ID}
    | {TTL, "MSG_TYPE", "MSG_REGION", "TRACE_ON", "MIN_OFFSET", "MAX_OFFSET", "CONSUME_START_TIME"}
    | {"RECONSUME_TIME", "MAX_RECONSUME_TIMES", FAILURE}
)


def parse_properties(text: str) -> dict[str, str]:
    """A repeated name keeps its last value; an empty name or value is dropped, as in Java."""
    properties = {}
    for item in text.split("\x02"):
        name, _, value = item.partition("\x01")
        if value and name:
            properties[name] = value
    return properties


def format_properties(properties: dict[str, str]) -> str:
    return "\x02".join(map("\x01".join, properties.items()))


def lookup_keys(properties: dict[str, str]) -> list[str]:
    """The keys that a message can be looked up by: its unique key, then each of its own."""
    keys = [properties[UNIQ_KEY]] if UNIQ_KEY in properties else []
    if own_keys := properties.get(KEYS):
        keys += filter(None, own_keys.split(" ")) if " " in own_keys else (own_keys,)
    return keys
