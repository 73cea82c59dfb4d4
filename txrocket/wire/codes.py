"""The numbers of the protocol. Each request's code is declared with it, in `requests`."""

from enum import IntEnum

# Peers switch features on by the release that a frame names. This is Apache's 4.9.7.
VERSION = 407


class ResponseCode(IntEnum):
    SUCCESS = 0
    SYSTEM_ERROR = 1
    SYSTEM_BUSY = 2
    REQUEST_CODE_NOT_SUPPORTED = 3
    FLUSH_DISK_TIMEOUT = 10
    SLAVE_NOT_AVAILABLE = 11
    FLUSH_SLAVE_TIMEOUT = 12
    MESSAGE_ILLEGAL = 13
    SERVICE_NOT_AVAILABLE = 14
    VERSION_NOT_SUPPORTED = 15
    NO_PERMISSION = 16
    TOPIC_NOT_EXIST = 17
    PULL_NOT_FOUND = 19
    PULL_RETRY_IMMEDIATELY = 20
    PULL_OFFSET_MOVED = 21
    QUERY_NOT_FOUND = 22
    SUBSCRIPTION_PARSE_FAILED = 23
    SUBSCRIPTION_NOT_EXIST = 24
    SUBSCRIPTION_NOT_LATEST = 25
    SUBSCRIPTION_GROUP_NOT_EXIST = 26
    CONSUMER_NOT_ONLINE = 206
    CONSUME_MSG_TIMEOUT = 207
    UPDATE_ACCOUNT_FAILED = 209
    DELETE_ACCOUNT_FAILED = 210
    UPDATE_ADDRESSES_FAILED = 211


class PopCode(IntEnum):
    """Response codes of RocketMQ 5, which gives two of those above another meaning for pops."""

    INVALID_PARAMETER = 29
    NO_MESSAGE = 208
    POLLING_FULL = 209
    POLLING_TIMEOUT = 210


ALL_QUEUES = -1  # as a pop's queue id
MAX_POP_COUNT = 32

# The flag sets are plain integers: IntFlag arithmetic costs a microsecond on every message.


class Perm:
    """Bits of a topic's or a broker's permission."""

    INHERIT = 1
    WRITE = 2
    READ = 4
    READ_WRITE = READ | WRITE
    ALL = READ_WRITE | INHERIT


class TopicFlag:
    """Bits of a topic's `topicSysFlag`."""

    UNIT = 1
    UNIT_SUB = 2


class MessageFlag:
    """Bits of a message's `sysFlag`."""

    COMPRESSED = 0x1
    MULTI_TAGS = 0x2
    PREPARED = 0x4
    COMMITTED = 0x8
    ROLLED_BACK = 0xC
    TRANSACTION = 0xC
    BORN_HOST_V6 = 0x10
    STORE_HOST_V6 = 0x20
    HOSTS_V6 = BORN_HOST_V6 | STORE_HOST_V6


class PullFlag:
    """Bits of a pull's `sysFlag`."""

    COMMIT_OFFSET = 1
    MAY_HOLD = 2
    HAS_SUBSCRIPTION = 4
    CLASS_FILTER = 8
