"""What one consumer group was given, judged by what the producers were told."""

import time
from collections import defaultdict
from typing import NamedTuple

from tests.live.cluster.steady import OK


class Books(NamedTuple):
    deliveries: int
    duplicates: int
    lost: int
    out_of_order: int
    longest_unread_s: float


def judge(sends, deliveries):
    """`sends` are by sender, each of which has one order key, and `deliveries` in order of time.

    A queue is unread while it has an acknowledged message that has not been delivered, and nothing
    new comes from it. Order is judged by each acknowledged message's first delivery.
    """
    acknowledged_s = {
        (sender, number): send.ended_s
        for sender, its in sends.items()
        for number, send in enumerate(its)
        if send.outcome == OK
    }
    seen, highest, read_s = set(), defaultdict(int), defaultdict(float)
    out_of_order = longest_unread_s = 0
    for queue_id, sender, number, at_s in deliveries:
        if (message := (sender, number)) in seen:
            continue
        seen.add(message)
        if message in acknowledged_s:
            out_of_order += number < highest[sender]
            highest[sender] = max(highest[sender], number)
            unread_s = at_s - max(read_s[queue_id], acknowledged_s[message])
            longest_unread_s = max(longest_unread_s, unread_s)
        read_s[queue_id] = at_s
    duplicates, lost = len(deliveries) - len(seen), len(acknowledged_s.keys() - seen)
    return Books(len(deliveries), duplicates, lost, out_of_order, round(longest_unread_s, 1))


def close_books(clients, patience_s=90):
    """Stop sending, let each group catch up, and give its books."""
    clients.stop_sending()
    sends = {sender.name: sender.sends() for sender in clients.senders}
    deadline_s = time.monotonic() + patience_s
    while True:
        books = {group: judge(sends, clients.deliveries(group)) for group in clients.groups}
        if not any(each.lost for each in books.values()) or time.monotonic() > deadline_s:
            return books
        time.sleep(0.3)
