"""TLS between the client and the servers, and between the servers."""

import os
import socket
from contextlib import suppress

import pytest

from tests.support.certificates import Authority
from tests.support.processes import IS_WINDOWS
from txrocket import InvalidArgument, Message, Tls, Unanswered, blocking
from txrocket._errors import StartError
from txrocket.testing import Cluster
from txrocket.wire.addresses import split_address

LARGE = os.urandom(3_000_000)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"), "authority")


@pytest.fixture
def served(authority):
    certificate, key = authority.issue("server", password="opens it")
    files = {"tls.server.certPath": certificate, "tls.server.keyPath": key}
    return files | {"tls.server.keyPassword": "opens it"}


def round_trip(cluster, tls, body=b"hello"):
    with blocking.Producer(cluster.namesrv, tls=tls, compression=None) as producer:
        sent = producer.send(Message("Orders", body))
    with blocking.Admin(cluster.namesrv, tls=tls) as admin:
        return admin.message("Orders", sent.message_id).body == body


def is_refused(cluster, tls):
    with pytest.raises(Unanswered) as refusal:
        round_trip(cluster, tls)
    return str(refusal.value)


def test_by_default_one_port_takes_plain_text_and_tls_that_proves_nothing(rocketmq, log):
    assert round_trip(rocketmq, None)
    assert round_trip(rocketmq, Tls(verify=False), LARGE)
    assert "certificate" in is_refused(rocketmq, True)
    assert "self-signed" in log.lines("warn")[0]


@pytest.mark.rocketmq(settings={"tls.server.mode": "disabled"})
def test_it_can_be_switched_off(rocketmq):
    assert round_trip(rocketmq, None)
    assert is_refused(rocketmq, Tls(verify=False))


def test_a_server_must_be_trusted_and_have_the_expected_name(authority, served, tmp_path):
    with Cluster(settings=served) as cluster:
        assert round_trip(cluster, Tls(ca_file=authority.certificate))
        assert is_refused(cluster, Tls(ca_file=authority.certificate, server_name="elsewhere"))
        assert is_refused(cluster, Tls(ca_file=Authority(tmp_path, "other").certificate))


def test_a_renewed_certificate_is_used_and_a_broken_one_is_not(authority, served, log):
    renewed = Tls(ca_file=authority.certificate, server_name="renewed")
    with Cluster(settings=served) as cluster:
        certificate, _ = authority.issue("server", "renewed", "opens it")
        assert round_trip(cluster, renewed)
        certificate.write_text("half a file")
        assert round_trip(cluster, renewed)
    assert "Keeping the last good certificate" in log.lines("error")[0]


@pytest.mark.parametrize("need", ["optional", "require"])
def test_client_certificates(authority, served, tmp_path, need):
    def presenting(certificate, key):
        return Tls(ca_file=authority.certificate, certificate_file=certificate, key_file=key)

    ours = authority.issue("client")
    settings = served | {
        "tls.server.mode": "enforcing",
        "tls.server.need.client.auth": need,
        "tls.server.trustCertPath": authority.certificate,
        "tls.enable": True,
        "tls.client.trustCertPath": authority.certificate,
        "tls.client.certPath": ours[0],
        "tls.client.keyPath": ours[1],
    }
    with Cluster(settings=settings) as cluster:
        assert round_trip(cluster, presenting(*ours))
        assert is_refused(cluster, None)
        assert is_refused(cluster, presenting(*Authority(tmp_path, "other").issue("forged")))
        assert (round_trip if need == "optional" else is_refused)(cluster, presenting(None, None))


@pytest.mark.parametrize("verify", [True, False])
def test_a_clients_whole_chain_is_sent_without_a_warning(
    authority, served, tmp_path, recwarn, verify
):
    intermediate = Authority(tmp_path, "intermediate", parent=authority)
    certificate, key = intermediate.issue("client")
    tls = Tls(
        ca_file=authority.certificate, certificate_file=certificate, key_file=key, verify=verify
    )
    ours = authority.issue("broker")
    settings = served | {
        "tls.server.mode": "enforcing",
        "tls.server.need.client.auth": "require",
        "tls.server.trustCertPath": authority.certificate,
        "tls.enable": True,
        "tls.client.trustCertPath": authority.certificate,
        "tls.client.certPath": ours[0],
        "tls.client.keyPath": ours[1],
    }
    with Cluster(settings=settings) as cluster:
        assert is_refused(cluster, tls)
        certificate.write_bytes(certificate.read_bytes() + intermediate.certificate.read_bytes())
        assert round_trip(cluster, tls)
    assert [str(w.message) for w in recwarn if w.category is DeprecationWarning] == []


def test_rubbish_and_silence_cost_only_their_own_connections(rocketmq):
    address = split_address(rocketmq.namesrv)
    with socket.create_connection(address) as noisy, socket.create_connection(address) as silent:
        noisy.sendall(b"\x16" + bytes(100))
        while noisy.recv(100):
            pass
        assert round_trip(rocketmq, None)
        rocketmq.stop()
        # Wine turns a reset into a plain end.
        with (suppress if IS_WINDOWS else pytest.raises)(ConnectionResetError):
            assert silent.recv(1) == b""


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"tls.server.keyPassword": "wrong"}, "server.key.* password"),
        ({"tls.server.keyPassword": ""}, "server.key.* password"),
        ({"tls.server.certPath": "missing.pem"}, "missing.pem.* no such file"),
        ({"tls.server.certPath": ""}, "needs tls.server.certPath"),
        ({"tls.server.need.client.auth": "optional"}, "needs tls.server.trustCertPath"),
        ({"tls.server.need.client.auth": "require", "tls.server.trustCertPath": "x"}, "enforcing"),
        ({"tls.enable": True, "tls.client.trustCertPath": "missing.pem"}, "missing.pem"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(served, changes, complaint):
    with pytest.raises(StartError, match=complaint):
        Cluster(settings=served | changes).start()


def test_a_key_of_another_certificate_is_refused(authority, served):
    _, key = authority.issue("another", password="opens it")
    with pytest.raises(StartError, match="mismatch"):
        Cluster(settings=served | {"tls.server.keyPath": key}).start()
    tls = Tls(certificate_file=authority.certificate, key_file=key, key_password="opens it")
    with pytest.raises(InvalidArgument, match="TLS files"):
        blocking.Admin("127.0.0.1:1", tls=tls).start()
