"""Where many tests of replica sets begin."""

from tests.support.broker import send_request
from tests.support.world.etcd import ETCD_IP
from tests.support.world.replica_set import World


def started(size=3, **keys):
    """The world, its master with one message, and the replicas."""
    world = World(size, **keys).start()
    master = world.master()
    master.client.create_topic()
    master.client.send(b"first")
    world.settle()
    return world, master, *world.replicas()


def store_unconfirmed(world, master, body):
    """Leaves the master cut off from all, with that message in its log alone."""
    world.network.cut(master.ip, ETCD_IP, *(m.ip for m in world.members if m is not master))
    outcomes = master.client.begin(send_request(), body)
    world.advance(0.2)
    return outcomes
