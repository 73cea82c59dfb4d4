"""Settings that are changed over the wire."""

import pytest

from tests.support.broker import send_request
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.settings.sources import read_conf_file, with_values
from txrocket.wire.codes import ResponseCode
from txrocket.wire.requests import GetAllTopics, UpdateBrokerConfig


@pytest.fixture
def conf(rig, tmp_path):
    rig.config.source_file = tmp_path / "broker.conf"
    rig.config.source_file.write_text("# Ours\nmaxMessageSize = 100\n")
    return rig.config.source_file


def test_a_change_takes_effect_and_is_saved(client, conf):
    client.ok(UpdateBrokerConfig(), b"MAXMESSAGESIZE=3 \nautoCreateTopicEnable=False")
    assert client.call(send_request(), b"four").code == ResponseCode.MESSAGE_ILLEGAL
    assert "TBW102" not in client.json(GetAllTopics())["topicConfigTable"]
    assert conf.read_text() == "# Ours\nmaxMessageSize=3\nautoCreateTopicEnable=false\n"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("storePathRootDir=/elsewhere", "'storePathRootDir' cannot be changed"),
        ("aclEnable=false", "'aclEnable' cannot be changed"),
        ("brokerIP1=192.0.2.1", "'brokerIP1' cannot be changed"),
        ("sendMessageThreadPoolNums=4", "'sendMessageThreadPoolNums' cannot be changed"),
        ("fileReservedTime=1\\naclEnable=false", "must be a whole number"),
        ("\\u12", "KEY=VALUE"),
    ],
)
def test_one_bad_key_changes_nothing(rig, client, conf, line, said):
    before = conf.read_text(), rig.config.as_texts()
    assert said in client.call(UpdateBrokerConfig(), f"maxMessageSize=3\n{line}".encode()).remark
    assert (conf.read_text(), rig.config.as_texts()) == before


def test_a_file_that_cannot_be_saved_changes_nothing(rig, client, tmp_path):
    rig.config.source_file = tmp_path / "gone" / "broker.conf"
    assert "cannot save" in client.call(UpdateBrokerConfig(), b"maxMessageSize=3").remark
    client.send(b"four")


def test_without_a_file_the_answer_says_how_long_it_lasts(client):
    assert "until the next start" in client.ok(UpdateBrokerConfig(), b"maxMessageSize=3").remark


@pytest.mark.parametrize("kind", [BrokerConfig, NameServerConfig])
def test_every_live_key_is_a_key(kind):
    assert kind.fields_by_key().keys() >= kind.LIVE


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", b"deleteWhen=05\n"),
        (b"traceOn=true", b"traceOn=true\ndeleteWhen=05\n"),
        (b"traceOn=true\\", b"traceOn=true\\\n\ndeleteWhen=05\n"),
        (b"#deleteWhen=1\\\n  DeleteWhen : 1\n\n", b"#deleteWhen=1\\\ndeleteWhen=05\n\n"),
        (b"deleteWhen=1;\\\n 2\ntraceOn=true\n", b"deleteWhen=05\ntraceOn=true\n"),
        (b"deleteWhen=1\ndeleteWhen=2\n", b"deleteWhen=05\ndeleteWhen=05\n"),
        (
            b"\xef\xbb\xbfdeleteWhen=1\r\n# \xc8\xa8\r\n",
            b"\xef\xbb\xbfdeleteWhen=05\r\n# \xc8\xa8\r\n",
        ),
        (b"traceOn=true\r\n", b"traceOn=true\r\ndeleteWhen=05\r\n"),
    ],
)
def test_the_rest_of_a_file_stays_as_it_was(tmp_path, before, after):
    assert with_values({"deleteWhen": "05"}, before) == after
    (tmp_path / "conf").write_bytes(after)
    (config := BrokerConfig()).apply(read_conf_file(tmp_path / "conf"))
    assert (config.delete_hours, config.trace_on) == ((5,), True)
