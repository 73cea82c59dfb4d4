"""The elector against a real etcd, and against servers that are none."""

import subprocess
import sys
import time

import pytest
from pytest_twisted import async_yield_fixture, ensureDeferred
from twisted.internet import reactor
from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.task import deferLater

from interop.harness.ports import LOOPBACK, free_port
from tests.support.certificates import Authority
from tests.support.etcd import Etcd
from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.broker.replication.electors.elector import ElectorUnavailable, Reading
from txrocket.broker.replication.electors.etcd import EtcdElector

NOTHING = Reading(None, 0)
ACCOUNT = {"etcdUser": "broker", "etcdPassword": "open-sesame"}


@async_yield_fixture()
async def connect(request):
    electors = []

    def connect(endpoints, **keys):
        config = BrokerConfig()
        keys = {"etcdEndpoints": endpoints, "brokerName": request.function.__name__, **keys}
        config.assign({key: str(value) for key, value in keys.items()})
        electors.append(EtcdElector(reactor, config))
        return electors[-1]

    yield connect
    for elector in electors:
        await elector.close()


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("plain")) as etcd:
        yield etcd.start()


@pytest.fixture
def impostor():
    """Starts a server that answers anything with the given bytes, and returns its URL."""
    ports = []

    def start(answer):
        class Answering(Protocol):
            def dataReceived(self, data):
                self.transport.write(answer)

        ports.append(reactor.listenTCP(0, Factory.forProtocol(Answering), interface=LOOPBACK))
        return f"http://{LOOPBACK}:{ports[-1].getHost().port}"

    yield start
    for port in ports:
        port.stopListening()


def http(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


async def complaint(call):
    with pytest.raises(ElectorUnavailable, match=r"^etcd ") as raised:
        await call
    return str(raised.value)


async def seconds_of(call):
    began_s = time.monotonic()
    await call
    return time.monotonic() - began_s


@ensureDeferred
async def test_a_swap_needs_both_the_revision_and_the_value(connect, etcd, log):
    elector = connect(etcd.endpoints, brokerClusterName="Shop", brokerName="a")
    assert await elector.read() == NOTHING
    first = await elector.swap(NOTHING, b"one")
    assert first.value == b"one"
    assert await elector.swap(NOTHING, b"two") == first
    assert await elector.swap(Reading(b"other", first.revision), b"two") == first

    again = await elector.swap(first, b"one")
    assert again.revision > first.revision
    assert await elector.swap(first, b"two") == again == await elector.read()
    assert etcd.control("get", "/txrocket/Shop/a").split() == ["/txrocket/Shop/a", "one"]

    etcd.control("del", "/txrocket/Shop/a")
    assert await elector.swap(again, b"two") == NOTHING
    assert not log.lines("info")


@ensureDeferred
async def test_one_of_many_swaps_wins_and_all_learn_which(connect, etcd):
    swaps = (connect(etcd.endpoints).swap(NOTHING, b"%d" % n) for n in range(8))
    readings = await gatherResults([Deferred.fromCoroutine(swap) for swap in swaps])
    assert set(readings) == {await connect(etcd.endpoints).read()}


@ensureDeferred
async def test_a_lease_lives_until_it_is_revoked_or_runs_out(connect, etcd):
    elector = connect(etcd.endpoints)
    kept, left = await elector.grant_lease(2), await elector.grant_lease(2)
    granted_s = time.monotonic()
    while await elector.has_lease(left):
        assert await elector.renew_lease(kept)
        await deferLater(reactor, 0.1)
    assert time.monotonic() - granted_s > 1.5  # so its last second counted
    assert (await elector.renew_lease(left), await elector.has_lease(kept)) == (False, True)

    for lease in (kept, kept, 0):
        await elector.revoke_lease(lease)
        assert (await elector.renew_lease(lease), await elector.has_lease(lease)) == (False, False)


@ensureDeferred
async def test_it_moves_on_from_nodes_that_refuse_or_hang_and_stays_away(connect, etcd, impostor):
    elector = connect(f"http://{LOOPBACK}:{free_port()};{impostor(b'')};{etcd.endpoints}")
    assert 0.4 <= await seconds_of(elector.read()) < 1.5
    assert min([await seconds_of(elector.read()) for _ in range(3)]) < 0.4


@ensureDeferred
async def test_a_lease_outlives_etcds_leader_and_is_not_ended_for_lack_of_one(connect, tmp_path):
    with Etcd(tmp_path, size=3) as etcd:
        leader = etcd.start().leader()
        others = [node for node in etcd.nodes if node is not leader]
        elector = connect(";".join(node.url for node in (leader, *others)))
        lease, reading = await elector.grant_lease(3), await elector.swap(NOTHING, b"one")

        leader.pause()
        answers, end_s = [], time.monotonic() + 4
        while time.monotonic() < end_s or not answers:
            try:
                answers.append(await elector.renew_lease(lease))
                await deferLater(reactor, 0.5)
            except ElectorUnavailable:
                assert time.monotonic() < end_s + 30
        assert all(answers)
        assert (await elector.swap(reading, b"two")).value == b"two"

        others[0].kill()
        unknown = lease + 1
        said = ""
        for _ in range(10):
            if "has no leader" not in said:
                said = await complaint(elector.has_lease(unknown))
        assert said == (
            f"etcd cannot be used ({leader.url} does not answer in time; "
            f"{others[0].url} refuses connections; {others[1].url} has no leader)"
        )
        assert "has no leader" in await complaint(connect(others[1].url).renew_lease(lease))


@ensureDeferred
async def test_users_and_tokens_that_expire(connect, tmp_path):
    with Etcd(tmp_path, auth_token_ttl=1, bcrypt_cost=4) as etcd:
        elector = connect(etcd.start().endpoints, **ACCOUNT)
        reading = await elector.swap(NOTHING, b"before etcd had users")
        etcd.require_user(*ACCOUNT.values(), "/txrocket/")
        assert await elector.read() == reading
        await deferLater(reactor, 2.2)
        assert await elector.renew_lease(await elector.grant_lease(3))
        assert (await elector.swap(reading, b"new")).value == b"new"

        for keys, cause in [
            ({}, "wants a user"),
            (ACCOUNT | {"etcdPassword": "open-barley"}, "rejects etcdUser and etcdPassword"),
            (ACCOUNT | {"etcdKeyPrefix": "/other/"}, "denies permission"),
        ]:
            said = await complaint(connect(etcd.endpoints, **keys).read())
            assert f"{etcd.endpoints} {cause}" in said
            assert "open-" not in said


@ensureDeferred
async def test_tls_with_client_certificates(connect, tmp_path):
    def identity(files):
        return dict(zip(("etcdCertPath", "etcdKeyPath"), files, strict=True))

    authority, stranger = Authority(tmp_path, "authority"), Authority(tmp_path, "stranger")
    trust, ours = {"etcdTrustCertPath": authority.certificate}, identity(authority.issue("broker"))
    tls = authority.certificate, *authority.issue("etcd")
    with Etcd(tmp_path, tls=tls, bcrypt_cost=4) as etcd:
        url = etcd.start().endpoints
        reading = await connect(url, **trust, **ours).swap(NOTHING, b"one")
        assert reading.value == b"one"
        for endpoint, keys, cause in [
            (url, ours, "has a certificate that is not trusted"),
            (url, trust, "wants a client certificate"),
            (url, trust | identity(stranger.issue("intruder")), "wants a client certificate"),
            (url.replace(LOOPBACK, "localhost"), trust | ours, "certificate for another name"),
            (url.replace("https", "http"), {}, "https://"),
        ]:
            assert cause in await complaint(connect(endpoint, **keys).read())

        etcd.require_user(*ACCOUNT.values(), "/txrocket/")
        assert "common name" in await complaint(connect(url, **trust, **ours, **ACCOUNT).read())
        nameless = identity(authority.issue("nameless", has_common_name=False))
        assert await connect(url, **trust, **nameless, **ACCOUNT).read() == reading


@ensureDeferred
async def test_tls_to_an_etcd_without_it(connect, etcd):
    assert "http://" in await complaint(connect(etcd.endpoints.replace("http", "https")).read())


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (http(404, b"Not here"), "does not answer as etcd's v3 JSON gateway does (HTTP 404)"),
        (http(200, b"{}"), "does not answer as etcd's"),
        (http(200, b"[" * 100_000), "does not answer as etcd's"),
        (b"SSH-2.0-Server\r\n", "does not answer as etcd's"),
        (http(200, b" " * 2**20), "gives an answer of over"),
        (http(429, b'{"code": 8, "message": "no\\nspace"}'), "says 'no\\nspace'"),
        (http(200, b"half an answer")[:-4], "does not answer in time"),
    ],
    ids=["404", "empty", "deep", "not-http", "huge", "error", "cut-short"],
)
@ensureDeferred
async def test_a_strange_answer_is_never_taken_for_a_missing_value(
    connect, impostor, answer, cause
):
    url, began_s = impostor(answer), time.monotonic()
    assert f"{url} {cause}" in await complaint(connect(url).read())
    assert time.monotonic() - began_s < 3


@ensureDeferred
async def test_closing_fails_open_and_later_calls(connect, impostor):
    elector = connect(impostor(b""))
    reading = Deferred.fromCoroutine(complaint(elector.read()))
    await deferLater(reactor, 0.05)
    await elector.close()
    assert "stopping" in await reading
    assert "stopping" in await complaint(elector.grant_lease(3))


@pytest.mark.parametrize(
    ("scheme", "keys", "cause"),
    [
        ("http", {"etcdPassword": "secret"}, "go together"),
        ("http", {"etcdUser": "broker"}, "go together"),
        ("http", {"etcdTrustCertPath": __file__}, "none of etcdEndpoints is https"),
        ("https", {"etcdTrustCertPath": __file__}, "holds no certificate"),
        ("https", {"etcdCertPath": "missing.pem"}, "for etcd.*No such file.*missing.pem"),
        ("https", {"etcdKeyPath": __file__}, "needs etcdCertPath"),
    ],
)
def test_a_conf_that_cannot_work_stops_the_start(connect, scheme, keys, cause):
    with pytest.raises(StartError, match=cause):
        connect(f"{scheme}://{LOOPBACK}:{free_port()}", **keys)


def test_it_installs_no_reactor():
    script = "import sys, txrocket.broker.replication.electors.etcd; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "twisted.web.client" in modules
    assert "twisted.internet.reactor" not in modules
