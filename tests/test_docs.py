"""The reference pages against the code."""

import re
from pathlib import Path

import pytest

from tests.namesrv.test_name_server import NameServerRig
from tests.support.acl import write_rules
from tests.support.broker import Rig
from tests.support.machine import FakeMachine
from txrocket.access.files import AclFiles
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.settings.sources import read_conf_file
from txrocket.testing._control import Control

DOCS = Path(__file__).parent.parent / "docs"
# Their defaults are described in words.
DERIVED = {
    "bindAddress",
    "brokerIP1",
    "brokerIP2",
    "brokerName",
    "listenPort",
    "storePathCommitLog",
}


def rows(text):
    lines = (line for line in text.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def test_every_key_is_listed_with_its_default():
    working, _, stopping = (DOCS / "configuration.md").read_text().partition("## Keys that stop")
    listed = {key: row[1] for row in rows(working) for key in re.findall(r"`([\w.]+)`", row[0])}
    configs = BrokerConfig(), NameServerConfig()
    defaults = {key: config.as_texts()[key] for config in configs for key in config.fields_by_key()}
    assert listed.keys() == defaults.keys()
    assert {key for key in listed if listed[key] != defaults[key]} == DERIVED
    unsupported = {key for config in configs for key in config.UNSUPPORTED}
    assert set(re.findall(r"`([\w.]+)`", stopping)) == unsupported


def test_every_key_that_can_be_changed_live_is_listed():
    section = (DOCS / "configuration.md").read_text().split("## Changing")[1].split("\n## ")[0]
    listed = re.findall(r"`(\w+)`", section.partition("\n- ")[2])
    assert set(listed) == BrokerConfig.LIVE | NameServerConfig.LIVE


@pytest.mark.parametrize("server", ["Name server", "Broker"])
def test_every_request_code_is_listed(tmp_path, server):
    section = (DOCS / "compatibility.md").read_text().split(f"### {server}\n")[1].split("\n#")[0]
    served = {int(code) for _, codes in rows(section) for code in re.findall(r"\b\d{2,6}\b", codes)}
    write_rules(tmp_path)
    broker = Rig(aclEnable="true", rocketmqHome=tmp_path).front_end
    handlers = (broker if server == "Broker" else NameServerRig().server).handlers
    assert served == handlers.codes


def test_every_control_route_is_listed():
    listed = re.findall(r"^\| `([A-Z]+ /[\w-]+)`", (DOCS / "testing.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(Control(None, None).routes)


@pytest.mark.parametrize(
    "path", sorted(DOCS.parent.glob("examples/cluster/*.conf")), ids=lambda p: p.stem
)
def test_the_example_confs_are_understood(path):
    config = NameServerConfig() if path.stem == "namesrv" else BrokerConfig()
    config.apply(read_conf_file(path))
    assert (config.warnings, config.inert_keys, config.acl_enabled) == ([], [], True)


def test_the_examples_of_security_are_understood(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (DOCS / "security.md").read_text(), re.DOTALL))
    write_rules(tmp_path, blocks["yaml"])
    assert list(AclFiles(FakeMachine.new(), tmp_path).rules.accounts) == ["operator", "shop-app"]
    (tmp_path / "tls").write_text(blocks["properties"])
    (config := BrokerConfig()).apply(read_conf_file(tmp_path / "tls"))
    assert (config.warnings, config.outgoing_tls.verify) == ([], True)
