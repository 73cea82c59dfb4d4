"""The conf of the shared broker: every feature on, and waits short enough to sit through."""

# Retries start at level 3. Neighbouring levels differ, so a delay shows which one was used.
DELAY_LEVELS_S = (1, 2, 1, 2, 3)
TRANSACTION_TIMEOUT_MS = 1000
TRANSACTION_CHECK_INTERVAL_MS = 400
TRANSACTION_CHECK_MAX = 8

BROKER = {
    "messageDelayLevel": " ".join(f"{seconds}s" for seconds in DELAY_LEVELS_S),
    "transactionTimeOut": TRANSACTION_TIMEOUT_MS,
    "transactionCheckInterval": TRANSACTION_CHECK_INTERVAL_MS,
    "transactionCheckMax": TRANSACTION_CHECK_MAX,
    "enablePropertyFilter": True,
    "traceTopicEnable": True,
    # A value that is no default, for reading back.
    "flushConsumerOffsetInterval": 750,
}


def delay_ms(level: int) -> int:
    return DELAY_LEVELS_S[level - 1] * 1000
