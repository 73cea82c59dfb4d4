"""Keys from variables, and values from the files that variables name."""

import os

import pytest

from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tap import Options
from txrocket.namesrv.config import NameServerConfig
from txrocket.settings.environment import read_environment, read_secret, variable_of
from txrocket.standalone.settings import configure, environment_entries

SECRET = "hünter2 #${x}"


def configured(kind=BrokerConfig, **variables):
    (config := kind()).apply(read_environment(variables, kind.known_keys()))
    return config


def fault(**variables):
    with pytest.raises(StartError) as raised:
        configured(**variables)
    return str(raised.value)


@pytest.mark.parametrize("kind", [BrokerConfig, NameServerConfig])
def test_every_key_has_a_variable_of_its_own(kind):
    keys = list(kind.fields_by_key())
    entries = read_environment({variable_of(key): key for key in keys}, kind.known_keys())
    assert {entry.key: entry.text for entry in entries} == {key: key for key in keys}


def test_how_variables_are_spelt():
    keys = "brokerIP1", "useTLS", "tls.server.keyPath"
    names = "TXROCKET_BROKER_IP1", "TXROCKET_USE_TLS", "TXROCKET_TLS_SERVER_KEY_PATH"
    assert tuple(map(variable_of, keys)) == names
    config = configured(TXROCKET_brokerName=" b\r", TXROCKET_BROKER_IP_1="10.0.0.1")
    assert (config.name, config.advertised_host, config.warnings) == ("b", "10.0.0.1", [])


def test_a_key_that_ends_in_file_is_that_key(tmp_path):
    (file := tmp_path / "tls").write_text("tls.server.mode=enforcing\ntls.enable=true")
    config = configured(TXROCKET_TLS_CONFIG_FILE=str(file), TXROCKET_TLS_ENABLE="false")
    assert (config.tls_mode, config.dials_tls) == ("ENFORCING", False)


def test_precedence(tmp_path, monkeypatch):
    def name_servers(*arguments):
        (options := Options()).parseOptions(arguments)
        return options.configure(BrokerConfig()).name_servers

    (conf := tmp_path / "broker.conf").write_text("namesrvAddr=file:1")
    monkeypatch.setenv("NAMESRV_ADDR", "apaches:1")
    assert name_servers() == ("apaches:1",)
    assert name_servers("-c", str(conf)) == ("file:1",)
    monkeypatch.setenv("TXROCKET_NAMESRV_ADDR", "variable:1")
    assert name_servers("-c", str(conf)) == ("variable:1",)
    assert name_servers("--set=namesrvAddr=set:1") == ("set:1",)
    assert name_servers("-n", "flag:1", "--set=namesrvAddr=set:1") == ("flag:1",)


def test_up_gives_each_variable_to_the_server_that_knows_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TXROCKET_ORDER_MESSAGE_ENABLE", "true")
    monkeypatch.setenv("TXROCKET_MAX_MESSAGE_SIZE", "99")
    namesrv, (broker,) = configure(tmp_path, 0, 0, environment_entries())
    assert (namesrv.order_enabled, broker.max_body_bytes) == (True, 99)
    assert namesrv.warnings + broker.warnings == []


def test_all_bad_variables_are_named_at_once():
    lines = fault(
        TXROCKET_LISTEN_PORT="",
        TXROCKET_BROKER_IP1="$(POD_IP)",
        TXROCKET_ENABLE_LMQ="true",
        TXROCKET_ETCD_PASSWORD=os.fsdecode(b"\xff"),
    ).splitlines()
    assert sorted(line.partition(": ")[0].removeprefix("TXROCKET_") for line in lines) == [
        "BROKER_IP1",
        "ENABLE_LMQ",
        "ETCD_PASSWORD",
        "LISTEN_PORT",
    ]


@pytest.mark.parametrize("suffix", ["", "_FILE"])
def test_a_misspelt_variable_is_named_without_its_value(suffix):
    assert configured(**{f"TXROCKET_ETCD_PASWORD{suffix}": SECRET}).warnings == [
        f"the variable 'TXROCKET_ETCD_PASWORD{suffix}' is unknown and is ignored; "
        f"the nearest is TXROCKET_ETCD_PASSWORD{suffix}"
    ]


@pytest.mark.parametrize("service", ["TXROCKET", "TXROCKET_METRICS", "TXROCKET_BROKER_A_0"])
def test_what_kubernetes_sets_for_a_service_is_ignored(service):
    links = {
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "9876",
        "SERVICE_PORT_REMOTING": "9876",
        "PORT": "tcp://10.0.0.1:9876",
        "PORT_9876_TCP": "tcp://10.0.0.1:9876",
        "PORT_9876_TCP_PROTO": "tcp",
        "PORT_9876_TCP_PORT": "9876",
        "PORT_9876_TCP_ADDR": "10.0.0.1",
    }
    config = configured(**{f"{service}_{name}": text for name, text in links.items()})
    assert (config.warnings, config.metrics_port) == ([], None)


def test_our_other_variables_are_not_unknown():
    assert configured(TXROCKET_PURE_PYTHON="1", TXROCKET_CONSOLE_PASSWORD_FILE="x").warnings == []


@pytest.mark.parametrize("saved", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n\r\n", " {} \n"])
def test_a_secret_file_as_people_save_it(tmp_path, saved):
    (file := tmp_path / "secret").write_bytes(saved.format(SECRET).encode())
    config = configured(TXROCKET_ETCD_PASSWORD_FILE=str(file))
    assert config.etcd_password == read_secret({"A_FILE": str(file)}, "A") == SECRET
    assert "nter2" not in repr(config) + config.as_properties().decode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "is empty"),
        (b"user\nhunter2\n", "several lines"),
        ("hunter2".encode("utf-16"), "UTF-16"),
        ("hunter2".encode("utf-16-le"), "UTF-16"),
        ("hunter2ü".encode("latin-1"), "not UTF-8"),
        (b"hunter2" * 10_000, "too large"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_secret_file_is_refused_and_not_shown(tmp_path, content, cause):
    file = tmp_path / "hunter2"
    if content:
        file.write_bytes(content)
    text = fault(TXROCKET_ETCD_PASSWORD_FILE=str(file))
    assert text.startswith("TXROCKET_ETCD_PASSWORD_FILE: ")
    assert cause in text
    assert "hunter2" not in text


def test_a_secret_given_twice_is_refused():
    both = {"TXROCKET_ETCD_PASSWORD": "a", "TXROCKET_ETCD_PASSWORD_FILE": "b"}
    assert fault(**both) == (
        "TXROCKET_ETCD_PASSWORD_FILE: TXROCKET_ETCD_PASSWORD sets etcdPassword too; "
        "remove one of them"
    )
    with pytest.raises(StartError, match="are both set"):
        read_secret(both, "TXROCKET_ETCD_PASSWORD")
