"""How the members of a group share out a topic's queues. All members must use the same way.

Each function gets this client's id, all ids and all queues, both sorted, and gives its share.
"""

from collections.abc import Callable, Sequence

from txrocket._values import Queue

Allocate = Callable[[str, Sequence[str], Sequence[Queue]], Sequence[Queue]]


def allocate_averagely(me: str, members: Sequence[str], queues: Sequence[Queue]) -> Sequence[Queue]:
    """Give each member a run of neighbouring queues, the longer runs first, as Java's default does.

    Args:
        me: This client's id.
        members: The ids of all the group's members, sorted.
        queues: All the topic's queues, sorted.
    """
    place = members.index(me)
    share, left_over = divmod(len(queues), len(members))
    first = place * share + min(place, left_over)
    return queues[first : first + share + (place < left_over)]


def allocate_in_circle(me: str, members: Sequence[str], queues: Sequence[Queue]) -> Sequence[Queue]:
    """Deal the queues out like cards, as Java's AllocateMessageQueueAveragelyByCircle does.

    Args:
        me: This client's id.
        members: The ids of all the group's members, sorted.
        queues: All the topic's queues, sorted.
    """
    return queues[members.index(me) :: len(members)]
