"""Our clients and masters that have no replicas, on fake time."""

from twisted.python.failure import Failure

from tests.support.world.client_scene import Scene
from tests.support.world.replica_set import World
from txrocket import Message


class Masters(Scene):
    """They are called a, b and so on, and each has `queues` of the topic Orders."""

    def __init__(self, count=1, queues=4, **keys):
        World.__init__(self, count, **keys)
        for member, name in zip(self.members, "abcdef", strict=False):
            member.keys = member.keys | {"brokerName": name}
            self.bring_up(member)
            member.client.create_topic(reads=queues)
        self.advance(1)

    def bring_up(self, member):
        member.start(is_elected=False)

    def begin(self, deferred):
        """A list that will hold its result or its error, and the seconds that it took."""
        outcome, began_s = [], self.network.now_s

        def note(how):
            error = how.value if isinstance(how, Failure) else None
            outcome.extend((error or how, self.network.now_s - began_s))

        deferred.addBoth(note)
        return outcome

    def send_for(self, producer, seconds, gap_s=0.05):
        outcomes = []
        for _ in range(round(seconds / gap_s)):
            outcomes.append(self.begin(producer.send(Message("Orders", "x"))))
            self.advance(gap_s)
        self.advance(0.2)
        return outcomes

    def bodies(self, queue=0):
        return [body.decode() for body in self.members[0].client.bodies(queue=queue)]
