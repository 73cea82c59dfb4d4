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


class RouteTable:
    def __init__(self) -> None:
        self.brokers: dict[str, LiveBroker] = {}  # by address
        self._replicas: dict[str, dict[int, LiveBroker]] = {}  # by broker name, then id
        self._queues: dict[str, dict[str, QueueData]] = {}  # by topic, then broker name

    def register(self, broker: LiveBroker, table: TopicTable) -> None:
        """Registration only adds: a topic that is left out stays until it is deleted."""
        replicas = self._replicas.setdefault(broker.name, {})
        previous = self.brokers.get(broker.address)
        predecessor = replicas.get(broker.broker_id)
        replicas[broker.broker_id] = broker
        for replaced in {previous, predecessor}:
            if replaced:
                self.remove(replaced)
        self.brokers[broker.address] = broker
        # Topics are read only if they changed, so that a wiped write permission lasts.
        known_version = previous.data_version if previous and previous is predecessor else None
        if broker.broker_id != MASTER_ID or broker.data_version == known_version:
            return
        for name, topic in table.topics.items():
            self._queues.setdefault(name, {})[broker.name] = QueueData(
                broker.name,
                topic.perm,
                topic.read_queue_nums,
                topic.write_queue_nums,
                topic.topic_sys_flag,
            )

    def remove(self, broker: LiveBroker) -> None:
        """Its topics stay routed for as long as another broker of its name can be read from."""
        del self.brokers[broker.address]
        replicas = self._replicas[broker.name]
        if replicas.get(broker.broker_id) is broker:
            del replicas[broker.broker_id]
        if not replicas:
            del self._replicas[broker.name]
            for topic in list(self._queues):
                self._unroute(topic, {broker.name})

    def delete_topic(self, topic: str, cluster: str | None) -> None:
        self._unroute(topic, self._names_in(cluster) if cluster else set(self._replicas))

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
        return Route(brokers, filter_servers, list(queues.values()))

    def cluster_info(self, shown: Callable[[str], str]) -> ClusterInfo:
        info = ClusterInfo({name: self._broker_data(name, shown) for name in self._replicas}, {})
        for name, broker in info.broker_addr_table.items():
            info.cluster_addr_table.setdefault(broker.cluster, []).append(name)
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
