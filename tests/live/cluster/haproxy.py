"""HAProxy with the example's conf, moved to the addresses of a test."""

from pathlib import Path

from interop.harness.ports import LOOPBACK, free_port
from tests.support.programs import program
from tests.support.server import Server

EXAMPLES = Path(__file__).parents[3] / "examples/cluster"


class HaProxy(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"

    def configure(self, members):
        conf = (EXAMPLES / "haproxy.cfg").read_text().replace("192.0.2.10:10911", self.address)
        for number, member in enumerate(members, 11):
            place = f"{member.address} port {member.keys['metricsPort']}"
            conf = conf.replace(f"192.0.2.{number}:10911", place)
        assert "192.0.2." not in conf
        (self.folder / "haproxy.cfg").write_text(conf)

    def command(self):
        return [program("haproxy"), "-db", "-f", "haproxy.cfg"]
