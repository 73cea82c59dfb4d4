"""What a test with the `rocketmq` fixture costs, and whether many of them leak."""

import os
import statistics
import threading
import time

import pytest

from txrocket import Message, blocking

TESTS = 500
costs_s = []
in_use = []


@pytest.fixture(autouse=True)
def _measured():
    began = time.perf_counter()
    yield
    costs_s.append(time.perf_counter() - began)
    in_use.append((threading.active_count(), len(os.listdir("/dev/fd"))))


@pytest.mark.parametrize("number", range(TESTS))
def test_send_and_receive(rocketmq, number):
    with blocking.Producer() as producer:
        producer.send(Message("Orders", "hello"))
    with blocking.PullConsumer(None, "billing", {"Orders": "*"}, start_from="first") as consumer:
        assert consumer.poll(10)[0].body == b"hello"


def test_summary():
    first, *rest = (cost * 1000 for cost in costs_s)
    median, p99 = statistics.median(rest), statistics.quantiles(rest, n=100)[-1]
    print(f"\nfirst {first:.0f} ms, median {median:.0f} ms, p99 {p99:.0f} ms")
    print(f"threads and files: {in_use[0]} after the first, at most {max(in_use)}")
    assert in_use[-1] == in_use[0]
