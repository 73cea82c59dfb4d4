"""What a client reports about itself."""

from attrs import frozen


@frozen
class Health:
    """Whether a client can do its work, as far as it knows. It is true when the client is healthy.

    Args:
        is_healthy: Whether the client is running and knows of nothing that keeps it from its work.
        problems: A sentence for each thing that is wrong. A healthy client may have some too, such
            as one broker that is away while another takes its place.
    """

    is_healthy: bool
    problems: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.is_healthy


@frozen
class ProducerStats:
    """What a producer has done since its start. All but `in_flight` only ever grow.

    Args:
        sent_messages: The messages that a broker has acknowledged, and those written one way.
        sent_bytes: The bytes of those messages' bodies, after compression.
        failed_messages: The messages whose send ended in an error or was cancelled. Those that
            the producer refused as invalid are not counted.
        requests: The send requests made of brokers. A batch is one, and so is each retry.
        retries: How many of those requests repeated one that had failed.
        in_flight: The messages that have been given to the producer and have no result yet.
        send_seconds: The time from call to result, summed over all sent and failed messages.
    """

    sent_messages: int = 0
    sent_bytes: int = 0
    failed_messages: int = 0
    requests: int = 0
    retries: int = 0
    in_flight: int = 0
    send_seconds: float = 0.0


@frozen
class ConsumerStats:
    """What a consumer has done since its start, and what it has now. The first five only grow.

    Args:
        received_messages: The messages given to the handler, or returned by `poll` or `receive`.
            A retry counts again.
        succeeded_messages: Those whose handler returned, that were acknowledged, or that were
            polled and now count as handled.
        failed_messages: Those whose handler raised or timed out, or that were given to `retry` or
            `give_up`.
        dead_letters: Those of which this consumer has made a dead letter.
        handler_seconds: The time from call to outcome, summed over the handler's calls.
        buffered_messages: The messages that it has read ahead and not yet given to the program.
        handlers_at_work: The calls of the handler that are in progress.
        queues: How many queues it reads, not counting those of its group's retry topic.
        lag: The unfinished messages of its queues, retries that are due included, as of the
            brokers' latest answers. It is None if the consumer pops, is not running, or has a
            queue for which no broker has answered yet.
    """

    received_messages: int = 0
    succeeded_messages: int = 0
    failed_messages: int = 0
    dead_letters: int = 0
    handler_seconds: float = 0.0
    buffered_messages: int = 0
    handlers_at_work: int = 0
    queues: int = 0
    lag: int | None = None
