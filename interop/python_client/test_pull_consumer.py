"""The pull consumer."""

from datetime import datetime, timezone

import pytest

from interop.python_client.inbox import bodies_of, numbered, poll_for
from txrocket import Queue, blocking


@pytest.fixture
def first_queue(producer, topic):
    """It holds ten messages."""
    queue = producer.queues(topic)[0]
    producer.send_batch(numbered(topic, 10), queue=queue)
    return queue


@pytest.fixture
def consumer(address, topic, group):
    return lambda **options: blocking.PullConsumer(
        address, group, {topic: "*"}, start_from="first", **options
    )


def test_leaving_a_loop_commits_just_what_was_seen(consumer, first_queue):
    with consumer() as reader:
        for message in reader:
            if message.body == b"00003":
                break
    with consumer() as reader:
        assert bodies_of(poll_for(reader, 1)) == [b"00004"]


def test_what_was_being_handled_at_an_error_comes_again(consumer, first_queue):
    def fail_on_the_second():
        with consumer() as reader:
            poll_for(reader, 1)
            raise ValueError(poll_for(reader, 1)[0].body)

    with pytest.raises(ValueError, match="00001"):
        fail_on_the_second()
    with consumer() as reader:
        assert bodies_of(poll_for(reader, 1)) == [b"00001"]


def test_committing_by_hand(broker, consumer, first_queue, topic, group):
    with consumer(auto_commit=False) as reader:
        poll_for(reader, 3)
        reader.commit()
        poll_for(reader, 3)
    assert broker.committed_offset(group, topic, 0) == 3


def test_assign_seek_pause_and_resume(running, address, first_queue, topic, group):
    reader = running(blocking.PullConsumer(address, group))
    assert reader.queues_of(topic) == [Queue(topic, first_queue.broker, n) for n in range(4)]
    reader.assign([first_queue])
    assert reader.poll(0.1) == []
    reader.seek(first_queue, 7)
    assert bodies_of(poll_for(reader, 3)) == [b"00007", b"00008", b"00009"]
    reader.pause()
    reader.seek(first_queue, datetime(2020, 1, 1, tzinfo=timezone.utc))
    assert reader.poll(0.2) == []
    reader.resume()
    assert bodies_of(poll_for(reader, 1)) == [b"00000"]
