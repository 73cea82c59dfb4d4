"""The settings of the development servers."""

import os
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Final

from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.settings.environment import read_environment
from txrocket.settings.sources import Entry

MIN_FREE_BYTES: Final = 256 * 1024 * 1024
PORT_STEP: Final = 10  # between brokers, each of which takes three ports
USUAL_GRPC_PORT: Final = 8081


def broker_name(number: int) -> str:
    """The host name would not do, as it changes with each container."""
    return f"broker-{ascii_lowercase[number] if number < len(ascii_lowercase) else number + 1}"


def set_folder(root: Path) -> Path:
    """Beside a set's first store: the other members' stores, and the elector's files."""
    return Path(f"{os.path.abspath(root)}-replicas")


def member_root(root: Path, number: int) -> Path:
    return set_folder(root) / f"store-{number}"


def environment_entries() -> list[Entry]:
    return read_environment(os.environ, BrokerConfig.known_keys() + NameServerConfig.known_keys())


def configure(
    data: Path,
    port: int,
    broker_port: int,
    entries: Sequence[Entry],
    broker_count: int = 1,
    replica_count: int = 1,
    grpc_port: int | None = None,
) -> tuple[NameServerConfig, list[BrokerConfig]]:
    """Each entry goes to the server that knows its key, and to the brokers if neither does.

    The members of a replica set follow one another, and share their name. Without a `grpc_port`
    or an entry for it, gRPC takes its usual port if that is free, or any if `port` is 0.
    """
    namesrv = NameServerConfig(port=port, kv_path=data / "namesrv" / "kvConfig.json")
    namesrv_keys = {key.lower() for key in namesrv.fields_by_key()} - {"listenport", "metricsport"}
    namesrv_only = namesrv_keys - {key.lower() for key in BrokerConfig.fields_by_key()}
    namesrv.apply(entry for entry in entries if entry.key.lower() in namesrv_keys)
    brokers: list[BrokerConfig] = []
    sets_grpc_port = any(entry.key.lower() == "grpcserverport" for entry in entries)
    for place in range(broker_count * replica_count):
        number, member = divmod(place, replica_count)
        broker = BrokerConfig(
            port=broker_port and broker_port + place * PORT_STEP,
            root=data / (f"store-{broker_name(number)}" if number else "store"),
            name=broker_name(number),
            min_free_bytes=MIN_FREE_BYTES,
            min_in_sync=2 if replica_count > 2 else 1,
        )
        broker.apply(entry for entry in entries if entry.key.lower() not in namesrv_only)
        broker.metrics_port = broker.metrics_port and broker.metrics_port + place * PORT_STEP
        _place_grpc(broker, place, grpc_port, USUAL_GRPC_PORT if port else 0, sets_grpc_port)
        if replica_count > 1:
            _check_member(broker, replica_count)
        if member:
            broker.root = member_root(broker.root, member + 1)
        brokers.append(broker)
    if len({broker.name for broker in brokers}) < broker_count:
        raise StartError("brokerName cannot be set for several brokers, as each needs its own")
    return namesrv, brokers


def _place_grpc(
    broker: BrokerConfig, place: int, wanted: int | None, usual: int, has_entry: bool
) -> None:
    if wanted is not None:
        broker.grpc_port = wanted
    elif not has_entry:
        broker.grpc_port, broker.insists_on_grpc_port = usual, False
    broker.grpc_port = broker.grpc_port and broker.grpc_port + place * PORT_STEP


def _check_member(config: BrokerConfig, count: int) -> None:
    if config.min_in_sync > count:
        raise StartError(
            f"minInSyncReplicas is {config.min_in_sync}, but there are {count} replicas"
        )
    for key, is_set, reason in [
        ("etcdEndpoints", config.etcd_endpoints, "they have an elector of their own"),
        ("brokerRole=SLAVE", config.role == "SLAVE", "their roles are elected"),
        ("storePathCommitLog", config.log_folder != config.root / "commitlog", "each needs a log"),
    ]:
        if is_set:
            raise StartError(f"{key} cannot be set for several replicas, as {reason}")
