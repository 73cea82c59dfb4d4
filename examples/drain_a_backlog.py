"""Slow consumers, one for each queue, drain a backlog before and after it is spread."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack

from txrocket import Message
from txrocket.blocking import Admin, Producer, PullConsumer

BACKLOG, WORK_S = 200, 0.02


def drain(topic, group):
    """Returns the seconds that the work took."""

    def work(consumer, count):
        for _ in range(count):
            consumer.poll(max_messages=1)
            time.sleep(WORK_S)

    with Admin() as admin, ExitStack() as consumers:
        threads = []
        for queue, lag in admin.lag(group, topic).items():
            consumer = consumers.enter_context(PullConsumer(None, group, start_from="first"))
            consumer.assign([queue])
            threads.append(threading.Thread(target=work, args=(consumer, lag.unread)))
        began = time.monotonic()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return time.monotonic() - began


def txrocket(line):
    subprocess.run(
        [sys.executable, "-m", "txrocket", *line.split()], check=True, stdout=subprocess.DEVNULL
    )


txrocket("topic create Invoices --queues 1")
with Producer() as producer:
    producer.send_batch(Message("Invoices", f"invoice {n}") for n in range(BACKLOG))
before_s = drain("Invoices", "billing")

txrocket("group reset billing --topic Invoices --to first --yes")
txrocket("backlog spread Invoices --group billing --factor 10 --yes")
after_s = drain("Invoices-spread-billing", "billing-drain")
txrocket("backlog finish Invoices --group billing --yes")
print(f"{before_s:.1f} s before, {after_s:.2f} s after: {before_s / after_s:.1f} times as fast")
