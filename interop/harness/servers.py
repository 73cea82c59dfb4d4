"""Name servers and brokers of either kind, judged ready by what they answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from interop.harness import probe
from interop.harness.kinds import Kind, Role
from interop.harness.ports import LOOPBACK, free_port
from interop.harness.process import Process
from interop.harness.waiting import wait_until

_START_TIMEOUT_S = 90


class Server(Process, ABC):
    def __init__(
        self, kind: Kind, role: Role, folder: Path, port: int, conf: Mapping[str, object]
    ) -> None:
        self.kind = kind
        self._role = role
        self.port = port
        self.address = f"{LOOPBACK}:{port}"
        conf_file = self._conf_file = folder / f"{role}.conf"
        conf_file.write_text(_as_properties({"listenPort": port, **conf}))
        super().__init__(kind.command(role, conf_file), folder)

    def start(self) -> None:
        """Start, or start again with the same port and files, and wait until ready."""
        self.launch()
        self.wait_until_ready()

    def reconfigure(self, **conf: object) -> None:
        """For the next start."""
        self._conf_file.write_text(self._conf_file.read_text() + _as_properties(conf))

    def install(self, kind: Kind) -> None:
        """Another make or version, for the next start."""
        self.kind = kind
        self._command = kind.command(self._role, self._conf_file)

    def launch(self) -> None:
        """Start without waiting."""
        super().start()

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            self.check_alive()
            try:
                return self._answers()
            except OSError:
                return False

        wait_until(ready, f"{self.name} to be ready", _START_TIMEOUT_S)

    @abstractmethod
    def _answers(self) -> bool: ...


class NameServer(Server):
    def __init__(self, kind: Kind, folder: Path, conf: Mapping[str, object]) -> None:
        conf = {"kvConfigPath": folder / "kvConfig.json", **conf}
        super().__init__(kind, "namesrv", folder, free_port(), conf)

    def listed_brokers(self) -> set[str]:
        return probe.listed_brokers(self.address)

    def _answers(self) -> bool:
        self.listed_brokers()
        return True


class Broker(Server):
    def __init__(
        self, kind: Kind, folder: Path, namesrvs: Sequence[NameServer], conf: Mapping[str, object]
    ) -> None:
        conf = {
            "brokerClusterName": "Interop",
            "brokerName": "broker-a",
            "brokerIP1": LOOPBACK,
            "brokerIP2": LOOPBACK,
            "namesrvAddr": ";".join(namesrv.address for namesrv in namesrvs),
            "storePathRootDir": folder / "store",
            **conf,
        }
        self.namesrvs = namesrvs
        self.cluster_name = str(conf["brokerClusterName"])
        self.broker_name = str(conf["brokerName"])
        self.store = Path(str(conf["storePathRootDir"]))
        # The VIP channel is two below the port, and replication one above.
        super().__init__(kind, "broker", folder, free_port(-2, +1), conf)

    def create_topic(self, topic: str, queues: int = 4, read_queues: int | None = None) -> None:
        """Create a topic and wait for its route."""
        probe.create_topic(self.address, topic, read_queues or queues, queues)
        self.wait_for_route(topic)

    def wait_for_route(self, topic: str) -> None:
        wait_until(
            lambda: all(
                self.broker_name in probe.routed_brokers(namesrv.address, topic)
                for namesrv in self.namesrvs
            ),
            f"the route of {topic}",
        )

    def queue(self, topic: str, queue_id: int = 0) -> dict[str, object]:
        """A queue, in the shape of Java's `MessageQueue`."""
        return {"topic": topic, "brokerName": self.broker_name, "queueId": queue_id}

    def max_offset(self, topic: str, queue_id: int = 0) -> int:
        return probe.max_offset(self.address, topic, queue_id)

    def committed_offset(self, group: str, topic: str, queue_id: int = 0) -> int:
        return probe.committed_offset(self.address, group, topic, queue_id)

    def offset_id(self, commit_log_offset: int) -> str:
        """The id by which clients ask for the record at this place in the log."""
        return f"7F000001{self.port:08X}{commit_log_offset:016X}"

    def saved_offsets(self, topic: str, group: str) -> dict[str, int] | None:
        """A group's offsets in the broker's file, which is missing while it is being replaced."""
        try:
            text = (self.store / "config" / "consumerOffset.json").read_text()
        except FileNotFoundError:
            return None
        return probe.parse_fastjson(text)["offsetTable"].get(f"{topic}@{group}") if text else None

    def _answers(self) -> bool:
        # A name server may still list the run before this one.
        probe.connect(self.address).close()
        return all(self.address in namesrv.listed_brokers() for namesrv in self.namesrvs)


def _as_properties(conf: Mapping[str, object]) -> str:
    def spell(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    return "".join(f"{key}={spell(value)}\n" for key, value in conf.items())
