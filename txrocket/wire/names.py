"""Topic and group names: which are legal, and which the system keeps for itself."""

import re
from typing import Final

from txrocket.wire.errors import BadRequest, quoted

MAX_TOPIC_LENGTH: Final = 127
MAX_GROUP_LENGTH: Final = 255
# Of any other name that a server keeps: a client's, a broker's, a key's.
MAX_NAME_LENGTH: Final = 1024

MASTER_ID: Final = 0  # its brokerId

RETRY_PREFIX: Final = "%RETRY%"
DEAD_LETTER_PREFIX: Final = "%DLQ%"

# The group in which tools read, without a place of their own.
TOOLS_GROUP: Final = "TOOLS_CONSUMER"

BUILT_IN_GROUPS: Final = (
    *(TOOLS_GROUP, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP", "CID_ONS-HTTP-PROXY"),
    *("CID_ONSAPI_PULL", "CID_ONSAPI_PERMISSION", "CID_ONSAPI_OWNER"),
)
SYSTEM_GROUP_PREFIX: Final = "CID_RMQ_SYS_"
# Its offsets in each dead-letter topic say how far that has been resent.
RESEND_GROUP: Final = "CID_RMQ_SYS_TXROCKET_RESEND"

TEMPLATE_TOPIC: Final = "TBW102"
SCHEDULE_TOPIC: Final = "SCHEDULE_TOPIC_XXXX"
HALF_TOPIC: Final = "RMQ_SYS_TRANS_HALF_TOPIC"
DECISION_TOPIC: Final = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
UNDECIDED_TOPIC: Final = "TRANS_CHECK_MAX_TIME_TOPIC"
TRACE_TOPIC: Final = "RMQ_SYS_TRACE_TOPIC"
SELF_TEST_TOPIC: Final = "SELF_TEST_TOPIC"
OFFSET_MOVED_TOPIC: Final = "OFFSET_MOVED_EVENT"
BENCHMARK_TOPIC: Final = "BenchmarkTest"
# txrocket's own. Apache takes every name with this prefix for a system topic.
TIMER_TOPIC: Final = "rmq_sys_txrocket_timers"
PROGRESS_TOPIC: Final = "rmq_sys_txrocket_delay_progress"
# Changes of topics and groups. It keeps the name by which format 1 knows it.
TABLE_NOTES_TOPIC: Final = "rmq_sys_txrocket_deletions"
POP_NOTES_TOPIC: Final = "rmq_sys_txrocket_in_flight"
LOST_TOPIC: Final = "rmq_sys_txrocket_lost"

# Topics that only the broker itself writes to.
INTERNAL_TOPICS: Final = frozenset(
    {
        SCHEDULE_TOPIC,
        HALF_TOPIC,
        DECISION_TOPIC,
        UNDECIDED_TOPIC,
        SELF_TEST_TOPIC,
        OFFSET_MOVED_TOPIC,
        TIMER_TOPIC,
        PROGRESS_TOPIC,
        TABLE_NOTES_TOPIC,
        POP_NOTES_TOPIC,
        LOST_TOPIC,
    }
)
SYSTEM_TOPICS: Final = INTERNAL_TOPICS | {TEMPLATE_TOPIC, TRACE_TOPIC, BENCHMARK_TOPIC}
SYSTEM_TOPIC_PREFIX: Final = "rmq_sys_"

_NAME = re.compile(r"[%|a-zA-Z0-9_-]+")


def is_topic_name(name: str) -> bool:
    """Legal names hold no dot or slash, which is what makes them safe as folder names."""
    return len(name) <= MAX_TOPIC_LENGTH and _NAME.fullmatch(name) is not None


def system_topics(brokers_and_clusters: set[str]) -> set[str]:
    replies = (f"{name}_REPLY_TOPIC" for name in brokers_and_clusters)
    return {*SYSTEM_TOPICS, *brokers_and_clusters, *replies}


def is_system_group(name: str) -> bool:
    return name in BUILT_IN_GROUPS or name.startswith(SYSTEM_GROUP_PREFIX)


def check_topic_name(name: str) -> None:
    if not is_topic_name(name):
        raise _illegal("topic", name, MAX_TOPIC_LENGTH)


def check_group_name(name: str) -> None:
    if len(name) > MAX_GROUP_LENGTH or not _NAME.fullmatch(name):
        raise _illegal("group", name, MAX_GROUP_LENGTH)


def check_retries_fit(group: str) -> None:
    if len(group) > (most := MAX_TOPIC_LENGTH - len(RETRY_PREFIX)):
        raise BadRequest(
            f"group {quoted(group)} can have no retries: the name of its topic {RETRY_PREFIX}... "
            f"would be over {MAX_TOPIC_LENGTH} characters, so use a name of at most {most}"
        )


def _illegal(kind: str, name: str, limit: int) -> BadRequest:
    return BadRequest(
        f"{quoted(name)} is not a {kind} name: use 1 to {limit} letters, digits and %|_-"
    )
