"""Which brokers are alive, and which topics each has."""

from collections.abc import Callable

import attrs

from txrocket.wire.bodies import BrokerData, ClusterInfo, DataVersion, QueueData, Route, TopicTable
from txrocket.wire.codes import Perm
from txrocket.wire.names import MASTER_ID


@attrs.define(kw_only=True, eq=False)
class LiveBroker:
    cluster: str
    name: str
    broker_id: int
    address: str
    replication_address: str
    filter_servers: list[str]
    data_version: DataVersion
    seen_s: float
    epoch: int = 0
    route_address: str | None = None  # for routes to give while it is the master
    grpc_address: str | None = None


class RouteTable:
    """Of the live brokers that claim to be the master of one name, routes have the one with the
    highest epoch, and the incumbent on a tie. The others are its rivals, and wait for its place.
    """

    def __init__(self) -> None:
        self.brokers: dict[str, LiveBroker] = {}  # by address, rivals included
        self._replicas: dict[str, dict[int, LiveBroker]] = {}  # by broker name, then id
        self._queues: dict[str, dict[str, QueueData]] = {}  # by topic, then broker name
        # By broker name: each rival, and by topic the queues that it would bring.
        self._rivals: dict[str, dict[LiveBroker, dict[str, QueueData]]] = {}

    def register(self, broker: LiveBroker, table: TopicTable) -> None:
        """Registration only adds: a topic that is left out stays until it is deleted."""
        name, previous = broker.name, self.brokers.get(broker.address)
        is_incumbent = previous is not None and previous is self.master(name)
        queues = self._unlist(previous) if previous else {}
        self.brokers[broker.address] = broker
        replicas = self._replicas.setdefault(name, {})
        if broker.broker_id != MASTER_ID:
            if predecessor := replicas.get(broker.broker_id):
                self._unlist(predecessor)
            replicas[broker.broker_id] = broker
        elif previous and is_incumbent:
            replicas[MASTER_ID] = broker
            # Topics are read only if they changed, so that a wiped write permission lasts.
            if broker.data_version != previous.data_version:
                self._route(name, _queues_of(name, table))
        else:
            kept = queues if previous and previous.name == name else {}
            self._rivals.setdefault(name, {})[broker] = kept | _queues_of(name, table)
        self._settle(name)
        if previous and previous.name != name:
            self._settle(previous.name)

    def remove(self, broker: LiveBroker) -> None:
        """Its topics stay routed for as long as another broker of its name can be read from."""
        self._unlist(broker)
        self._settle(broker.name)

    def _unlist(self, broker: LiveBroker) -> dict[str, QueueData]:
        """Returns the queues that it has brought, if it is a rival."""
        del self.brokers[broker.address]
        if self.is_rival(broker):
            return self._rivals[broker.name].pop(broker)
        del self._replicas[broker.name][broker.broker_id]
        return {}

    def _settle(self, name: str) -> None:
        """Give the master's place to whoever should have it, or forget a name that nobody has."""
        replicas, rivals = self._replicas[name], self._rivals.get(name, {})
        master, best = self.master(name), max(rivals, key=lambda rival: rival.epoch, default=None)
        if best and (master is None or best.epoch > master.epoch):
            if master:
                rivals[master] = {t: of[name] for t, of in self._queues.items() if name in of}
            replicas[MASTER_ID] = best
            self._route(name, rivals.pop(best))
        if not rivals:
            self._rivals.pop(name, None)
        if not replicas:
            del self._replicas[name]
            for topic in list(self._queues):
                self._unroute(topic, {name})

    def _route(self, name: str, queues: dict[str, QueueData]) -> None:
        for topic, data in queues.items():
            self._queues.setdefault(topic, {})[name] = data

    def is_rival(self, broker: LiveBroker) -> bool:
        return broker in self._rivals.get(broker.name, ())

    def highest_epoch(self, name: str) -> int:
        """No rival's is above its master's."""
        return max((broker.epoch for broker in self._replicas.get(name, {}).values()), default=0)

    def delete_topic(self, topic: str, cluster: str | None) -> None:
        names = self._names_in(cluster) if cluster else set(self._replicas)
        self._unroute(topic, names)
        for name in names & self._rivals.keys():
            for queues in self._rivals[name].values():
                queues.pop(topic, None)

    def _unroute(self, topic: str, broker_names: set[str]) -> None:
        queues = self._queues.get(topic, {})
        for name in broker_names & queues.keys():
            del queues[name]
        if not queues:
            self._queues.pop(topic, None)

    def set_writable(self, broker_name: str, writable: bool) -> int:
        """Change the routes of all of a broker's topics, and count them."""
        routed = [queues[broker_name] for queues in self._queues.values() if broker_name in queues]
        for queue in routed:
            queue.perm = queue.perm | Perm.WRITE if writable else queue.perm & ~Perm.WRITE
        return len(routed)

    def master(self, broker_name: str) -> LiveBroker | None:
        return self._replicas.get(broker_name, {}).get(MASTER_ID)

    def route(self, topic: str, shown: Callable[[str], str]) -> Route | None:
        """`shown` turns a broker's address into the one to give this client."""
        queues = self._queues.get(topic)
        if not queues:
            return None
        filter_servers = {
            shown(broker.address): broker.filter_servers
            for name in queues
            for broker in self._replicas[name].values()
            if broker.filter_servers
        }
        brokers = [self._broker_data(name, shown) for name in queues]
        for data in brokers:
            if (master := self.master(data.broker_name)) and master.route_address:
                data.broker_addrs[MASTER_ID] = master.route_address
        return Route(brokers, filter_servers, list(queues.values()))

    def grpc_addresses(self, broker_name: str) -> list[str]:
        replicas = sorted(self._replicas[broker_name].items())
        return [each.grpc_address for _, each in replicas if each.grpc_address]

    def any_grpc_address(self) -> str | None:
        return next(
            (each.grpc_address for each in self.brokers.values() if each.grpc_address), None
        )

    def cluster_info(self, shown: Callable[[str], str]) -> ClusterInfo:
        info = ClusterInfo({name: self._broker_data(name, shown) for name in self._replicas}, {})
        for name, broker in info.broker_addr_table.items():
            info.cluster_addr_table.setdefault(broker.cluster, []).append(name)
        for name, rivals in self._rivals.items():
            info.rival_masters[name] = [shown(rival.address) for rival in rivals]
        return info

    def _broker_data(self, name: str, shown: Callable[[str], str]) -> BrokerData:
        replicas = sorted(self._replicas[name].items())
        addresses = {broker_id: shown(broker.address) for broker_id, broker in replicas}
        return BrokerData(addresses, name, replicas[0][1].cluster)

    def _names_in(self, cluster: str) -> set[str]:
        return {broker.name for broker in self.brokers.values() if broker.cluster == cluster}

    def topics(self, wanted: Callable[[QueueData], object] = bool) -> list[str]:
        return [
            topic for topic, queues in self._queues.items() if any(map(wanted, queues.values()))
        ]

    def topics_in(self, cluster: str) -> list[str]:
        names = self._names_in(cluster)
        return self.topics(lambda queue: queue.broker_name in names)


def _queues_of(broker_name: str, table: TopicTable) -> dict[str, QueueData]:
    return {
        name: QueueData(
            broker_name,
            topic.perm,
            topic.read_queue_nums,
            topic.write_queue_nums,
            topic.topic_sys_flag,
        )
        for name, topic in table.topics.items()
    }
