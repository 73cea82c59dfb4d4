"""Conf files that were written for RocketMQ 5, and files with several faults."""

import pytest

from tests.support.broker import Rig
from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.settings.sources import read_conf_file
from txrocket.wire import requests

ELECTED = "etcdEndpoints=http://127.0.0.1:2379\n"


@pytest.fixture
def load(tmp_path):
    def load(text, kind=BrokerConfig):
        (path := tmp_path / "server.conf").write_text(text, errors="surrogateescape")
        config = kind()
        config.apply(read_conf_file(str(path)))
        return config

    return load


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        (BrokerConfig, "authenticationEnabled=true", "authenticationEnabled .* use aclEnable"),
        (NameServerConfig, "authorizationEnabled=true", "authorizationEnabled"),
        (NameServerConfig, "enableTopicList=false", "set it to true"),
        (BrokerConfig, "enableControllerMode=true", "use etcdEndpoints"),
        (BrokerConfig, "storeType=defaultRocksDB", "RocksDB"),
        (BrokerConfig, "brokerRole=SYNC_MASTER\ninSyncReplicas=3", "waits for one slave"),
        (BrokerConfig, ELECTED + "inSyncReplicas=2", "minInSyncReplicas"),
        (
            BrokerConfig,
            "storePathCommitLog=${storePathRootDir}/log",
            "storePathCommitLog .* replaced",
        ),
        (NameServerConfig, "kvConfigPath=${user.home}/kv.json", "kvConfigPath .* replaced"),
    ],
)
def test_asking_for_what_we_lack_stops_the_start(load, kind, text, reason):
    with pytest.raises(StartError, match=reason):
        load(text, kind)


@pytest.mark.parametrize(
    "text",
    [
        "authenticationEnabled=false\nstoreType=default\ntimerWheelEnable=true\nreviveQueueNum=8",
        "brokerRole=SYNC_MASTER\ntotalReplicas=3\ninSyncReplicas=2",
        ELECTED + "inSyncReplicas=2\nminInSyncReplicas=2",
        "etcdPassword=a${b}\nabortFile=${storePathRootDir}/abort",
    ],
)
def test_what_is_met_or_only_tunes_apache_gives_no_warning(load, text):
    assert load(text).warnings == []


@pytest.mark.parametrize("kind", [BrokerConfig, NameServerConfig])
def test_each_key_is_of_one_sort(kind):
    keys = [key.lower() for key in (*kind.fields_by_key(), *kind.UNSUPPORTED, *kind.INERT)]
    assert len(keys) == len(set(keys))


def test_a_hint_is_given_only_when_a_key_is_near(load):
    near, far = load("totalReplica=3\nfavouriteColour=red").warnings
    assert near.endswith("the nearest is totalReplicas")
    assert far.endswith("is unknown and is ignored")


def test_one_start_names_all_the_faults_of_a_file(load):
    lines = [
        "listenPort=many",
        "brokerName=\udcd6\udcd0",
        "tls.config.file=/nowhere/tls.conf",
        "enableLmq=true",
        "flushDiskTpye=SYNC_FLUSH",
        "brokerRole=SLAVE",
    ]
    with pytest.raises(StartError) as refusal:
        load("\n".join(lines))
    told = str(refusal.value).splitlines()
    assert len(told) == len(lines)
    for words in (*(f"line {number}: " for number in range(1, 6)), "needs a brokerId"):
        assert sum(words in line for line in told) == 1


def test_a_blacklisted_key_cannot_be_changed_over_the_wire():
    client = Rig(configBlackList="brokerConfigPath;brokerPermission").client
    refusal = client.call(requests.UpdateBrokerConfig(), b"brokerPermission=4")
    assert "configBlackList" in refusal.remark
    client.ok(requests.UpdateBrokerConfig(), b"maxMessageSize=100")
