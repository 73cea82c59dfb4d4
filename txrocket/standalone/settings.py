"""The settings of the development servers."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Final

from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.settings.sources import Entry

MIN_FREE_BYTES: Final = 256 * 1024 * 1024
PORT_STEP: Final = 10  # between brokers, each of which takes three ports


def broker_name(number: int) -> str:
    """The host name would not do, as it changes with each container."""
    return f"broker-{ascii_lowercase[number] if number < len(ascii_lowercase) else number + 1}"


def configure(
    data: Path, port: int, broker_port: int, entries: Sequence[Entry], broker_count: int = 1
) -> tuple[NameServerConfig, list[BrokerConfig]]:
    """Each entry goes to the server that knows its key, and to the brokers if neither does."""
    namesrv = NameServerConfig(port=port, kv_path=data / "namesrv" / "kvConfig.json")
    namesrv_keys = {key.lower() for key in namesrv.fields_by_key()} - {"listenport", "metricsport"}
    namesrv_only = namesrv_keys - {key.lower() for key in BrokerConfig.fields_by_key()}
    namesrv.apply(entry for entry in entries if entry.key.lower() in namesrv_keys)
    brokers = []
    for number in range(broker_count):
        broker = BrokerConfig(
            port=broker_port and broker_port + number * PORT_STEP,
            root=data / (f"store-{broker_name(number)}" if number else "store"),
            name=broker_name(number),
            min_free_bytes=MIN_FREE_BYTES,
        )
        broker.apply(entry for entry in entries if entry.key.lower() not in namesrv_only)
        broker.metrics_port = broker.metrics_port and broker.metrics_port + number * PORT_STEP
        brokers.append(broker)
    if len({broker.name for broker in brokers}) < broker_count:
        raise StartError("brokerName cannot be set for several brokers, as each needs its own")
    return namesrv, brokers
