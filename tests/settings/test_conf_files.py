from pathlib import Path

import pytest

from txrocket._errors import StartError
from txrocket.broker import tap
from txrocket.broker.addressing import default_bind_host
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.settings.sources import read_assignment, read_conf_file

PLAIN = """\
brokerName=broker-b
fileReservedTime=168
flushDiskType=ASYNC_FLUSH
longPollingEnable=false
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, kind=BrokerConfig):
        Path("broker.conf").write_bytes(content if isinstance(content, bytes) else content.encode())
        config = kind()
        config.apply(read_conf_file("broker.conf"))
        return config

    return load


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \t\n  "),
        PLAIN.replace("\n", "\xa0\n\xa0"),
        PLAIN.replace("=", " = "),
        PLAIN.replace("=", "\xa0=\xa0"),
        PLAIN.replace("=", " : "),
        PLAIN.replace("=", " "),
        PLAIN.replace("=", "=\\ \n   "),
        PLAIN.lower(),
        PLAIN.replace("false", "FALSE"),
        "# 配置\n! C:\\users\n".encode("gbk") + PLAIN.encode(),
        "fileReservedTime=48\nFILERESERVEDTIME=oops\n" + PLAIN,
    ],
)
def test_a_file_means_the_same_however_it_was_typed(load, content):
    config = load(content)
    assert (config.name, config.retention_hours) == ("broker-b", 168)
    assert (config.sync_flush, config.long_polling, config.warnings) == (False, False, [])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (r"data\rocketmq\new\users", "data/rocketmq/new/users"),
        (r"data\\store", "data/store"),
        ("data\\store\\", "data/store"),
        ("/srv/my store", "/srv/my store"),
        ("/srv/消息", "/srv/消息"),
        (r"/srv/\u6d88", "/srv/消"),
    ],
)
def test_backslashes_in_a_path_are_separators(load, typed, meant):
    config = load(f"storePathRootDir={typed}\nbrokerName=b\n")
    assert (config.root, config.name) == (Path(meant), "b")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("fileReservedTime=three days", "fileReservedTime is 'three days', but must be a whole"),
        ("fileReservedTime=", "fileReservedTime is ''"),
        ("listenPort=1024 # note", "a comment needs a line of its own"),
        ("brokerName=a # note", "a comment needs a line of its own"),
        ("storePathRootDir=/srv # note", "a comment needs a line of its own"),
        ("maxMessageSize=4*1000", "maxMessageSize"),
        ("listenPort=70000", "from 0 to 65534"),
        ("autoCreateTopicEnable=yes", "true or false"),
        ("flushDiskType=SYNC", "SYNC_FLUSH or ASYNC_FLUSH"),
        ("namesrvAddr=a:9876,b:9876", "joined by ;"),
        ("brokerIP1=10.0.0.1:10911", "without a port"),
        ("messageDelayLevel=1s 5", "durations"),
        ("deleteWhen=24", "hours from 00 to 23"),
        (r"storePathRootDir=C:\users\store", r"'C:\\\\users\\\\store'.*Windows drive"),
        ("storePathCommitLog=/a,/b", "one folder"),
        (r"brokerName=a\users", "escape"),
        ("aclEnable=yes", "true or false"),
        ("enableDLegerCommitLog=TRUE ", "is 'TRUE', but txrocket does not have DLedger"),
        ("brokerRole=MASTER", "ASYNC_MASTER or SYNC_MASTER or SLAVE"),
        ("haAllowedAddresses=slave-1", "an IP address"),
        ("tls.server.mode=strict", "ENFORCING"),
    ],
)
def test_a_value_that_cannot_be_honoured_stops_the_start_and_says_where(load, line, complaint):
    with pytest.raises(StartError, match=f"^broker.conf line 4: .*{complaint}"):
        load(f"# one\ntraceOn=\\\n  true\n{line}\n")


@pytest.mark.parametrize(
    "content", [PLAIN.encode("utf-16"), "brokerName=消息".encode("gbk"), b"#" * 2**21]
)
def test_a_file_that_is_not_a_utf_8_conf_is_refused(load, content):
    with pytest.raises(StartError, match=r"UTF-8|too large"):
        load(content)


def test_a_missing_file_is_named():
    with pytest.raises(StartError, match=r"cannot read nowhere\.conf: No such file"):
        read_conf_file("nowhere.conf")


def test_keys_without_effect_are_noted_and_unknown_ones_get_a_suggestion(load):
    config = load("sendMessageThreadPoolNums=8\naclEnable=false\nflushDiskTpye=ASYNC_FLUSH\n")
    assert config.inert_keys == ["sendMessageThreadPoolNums"]
    (warning,) = config.warnings
    assert "line 3: the key 'flushDiskTpye' is unknown" in warning
    assert warning.endswith("the nearest is flushDiskType")


@pytest.mark.parametrize("kind", [BrokerConfig, NameServerConfig])
def test_a_config_reads_back_as_itself(load, kind):
    typed = "bindAddress=::1,127.0.0.1\nstorePathRootDir=/srv/消息 a\nnamesrvAddr=a:1; b:2;\n"
    config = load(typed + "messageDelayLevel=90s  120s 48h\ndeleteWhen=4;16\n", kind)
    config.warnings.clear()
    assert load(config.as_properties(), kind) == config


def test_defaults_that_differ_from_apache():
    config = BrokerConfig()
    assert (config.sync_flush, config.root) == (True, Path("txrocket-data/store"))


@pytest.mark.parametrize(
    ("advertised", "bound"),
    [
        (None, "127.0.0.1"),
        ("localhost", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("192.0.2.7", "0.0.0.0"),
        ("mq.example", "0.0.0.0"),
        ("2001:db8::7", "::"),
    ],
)
def test_only_advertising_another_address_opens_every_interface(advertised, bound):
    assert default_bind_host(advertised) == bound


def test_options_win_over_the_file_which_wins_over_the_environment(load, monkeypatch):
    def name_servers(*arguments):
        options = tap.Options()
        options.parseOptions(arguments)
        return options.configure(BrokerConfig()).name_servers

    monkeypatch.setenv("NAMESRV_ADDR", "env:1")
    load("namesrvAddr=file:1")
    assert name_servers() == ("env:1",)
    assert name_servers("-c", "broker.conf") == ("file:1",)
    assert name_servers("-c", "broker.conf", "--set", "namesrvAddr=set:1") == ("set:1",)
    assert name_servers("-c", "broker.conf", "-n", "a:1;[::1]:2") == ("a:1", "::1:2")


def test_an_assignment_needs_an_equals_sign():
    with pytest.raises(StartError, match="KEY=VALUE"):
        read_assignment("brokerName")


def test_space_after_a_value_does_not_switch_access_control_off(load):
    texts = load("aclEnable=true \nfileReservedTime=168 \n").as_texts()
    assert (texts["aclEnable"], texts["fileReservedTime"]) == ("true", "168")


def test_a_slave_needs_an_id_and_a_master_has_none(load):
    with pytest.raises(StartError, match="brokerId above 0"):
        load("brokerRole=SLAVE")
    promoted = load("brokerRole=SYNC_MASTER\nbrokerId=1")
    assert (promoted.broker_id, len(promoted.warnings)) == (0, 1)


def test_tls_keys_can_come_from_a_file_of_their_own(load, tmp_path):
    (tmp_path / "tls").write_text("tls.server.mode=enforcing\ntls.server.certPath=a.pem\n")
    config = load(f"tls.config.file={tmp_path / 'tls'}\ntls.server.certPath=b.pem")
    assert (config.tls_mode, config.tls_certificate.name) == ("ENFORCING", "b.pem")
