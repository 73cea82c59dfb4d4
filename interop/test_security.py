"""The Java client, the admin library and the Python client, under access control and TLS."""

import pytest

from interop.harness import jvm
from interop.harness.clients import Clients, receive
from interop.harness.driver import TOOLS_VERSION, JavaError
from interop.harness.lab import Lab
from interop.harness.messages import Message, bodies
from interop.harness.waiting import wait_until
from tests.support.acl import ADMIN, RULES, STRANGER, write_rules
from tests.support.certificates import Authority
from txrocket import Credentials, Refusal, Tls, Unanswered, blocking
from txrocket import Message as PythonMessage

# Apache would read the secret in RULES as an octal number.
SHOP = Credentials("shop-app", "shop-secret")
ORDER = Message("Orders", b"hello", keys=("key",))


def signed(credentials):
    return {"accessKey": credentials.access_key, "secretKey": credentials.secret_key}


@pytest.fixture(scope="module")
def guarded(kind, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("guarded")) as lab:
        namesrv = lab.namesrv(kind)
        broker = lab.broker(kind, namesrv, start=False, aclEnable=True, messageDelayLevel="1s")
        write_rules(broker.folder, RULES.replace("012345670", SHOP.secret_key))
        broker.start()
        with blocking.Admin(namesrv.address, credentials=ADMIN) as admin:
            for topic in ("Orders", "Inbox", "Outbox"):
                admin.create_topic(topic, 1)
                broker.wait_for_route(topic)
        yield broker


@pytest.fixture
def java(tools, guarded):
    with Clients(tools, guarded.namesrvs[0].address) as clients:
        yield clients


def is_denied(action, *arguments):
    with pytest.raises(JavaError, match=r"AclException|Send \[1\] times") as error:
        action(*arguments)
    return error.value.code == 1


def test_an_account_sends_consumes_and_retries_within_its_rights(java):
    consumer = java.listener("Orders", group="billing", failures=1, **signed(SHOP))
    producer = java.producer(**signed(SHOP))
    producer.send(ORDER)
    producer.sendBatch([Message("Orders", b"in a batch")])
    assert bodies(receive(consumer, 4, 60)) == [b"hello"] * 2 + [b"in a batch"] * 2


@pytest.mark.parametrize(
    ("settings", "topic"),
    [
        ({}, "Outbox"),
        (signed(Credentials("nobody-at-all", SHOP.secret_key)), "Outbox"),
        (signed(Credentials(SHOP.access_key, "another-secret")), "Outbox"),
        (signed(STRANGER), "Orders"),
        (signed(SHOP), "Inbox"),
    ],
    ids=["unsigned", "key", "secret", "denied", "read-only"],
)
def test_a_send_is_refused(java, settings, topic):
    assert is_denied(java.producer(**settings).send, Message(topic, b"x"))


@pytest.mark.parametrize(("topic", "group"), [("Outbox", "billing"), ("Inbox", "audit")])
def test_a_pull_is_refused(java, guarded, topic, group):
    consumer = java.consumer("PullConsumer", topic, group=group, **signed(SHOP))
    assert is_denied(consumer.pull, guarded.queue(topic), 0, 1)


@pytest.mark.txrocket_only("Apache lets these through")
def test_apaches_gaps_are_closed(java):
    sent = java.producer(**signed(SHOP)).send(Message("Outbox", b"private"))
    assert is_denied(java.producer(**signed(STRANGER)).sendBatch, [ORDER])
    with pytest.raises(JavaError):
        java.consumer("PullConsumer", "Outbox", group="billing", **signed(SHOP)).view(
            sent["offsetMsgId"]
        )


def test_the_admin_library_changes_accounts(java, guarded):
    admin, newcomer = java.admin(**signed(ADMIN)), Credentials("newcomer", "newcomer-secret")
    assert is_denied(java.admin(**signed(SHOP)).deleteSubscriptionGroup, guarded.address, "billing")
    account = {**signed(newcomer), "topicPerms": ["Outbox=PUB"]}
    admin.createAndUpdatePlainAccessConfig(guarded.address, account)
    producer = java.producer(**signed(newcomer))
    assert producer.send(Message("Outbox", b"x"))["sendStatus"] == "SEND_OK"
    admin.updateGlobalWhiteAddrConfig(guarded.address, "10.1.1.1,10.2.*.*")

    shown = admin.examineBrokerClusterAclConfig(guarded.address)
    assert shown["globalWhiteAddrs"] == ["10.1.1.1", "10.2.*.*"]
    assert account.items() <= shown["plainAccessConfigs"][-1].items()
    version = admin.examineBrokerClusterAclVersionInfo(guarded.address)
    assert [each["counter"] for each in version["allAclConfigDataVersion"].values()] == [2]

    def is_gone():
        try:
            producer.send(Message("Outbox", b"x"))
        except JavaError:
            return True

    admin.deletePlainAccessConfig(guarded.address, newcomer.access_key)
    wait_until(is_gone, "the account to go")


def test_the_python_client_signs(guarded):
    address = guarded.namesrvs[0].address
    with blocking.Producer(address, credentials=STRANGER) as producer:
        sent = producer.send(PythonMessage("Inbox", "signed é", keys="k"))
        with pytest.raises(Refusal, match="AclException"):
            producer.send(PythonMessage("Orders", "x"))
    options = {"start_from": "first", "credentials": SHOP}
    with blocking.PullConsumer(address, "billing", {"Inbox": "*"}, **options) as consumer:
        assert consumer.poll(30)[0].message_id == sent.message_id
    with blocking.Admin(address, credentials=SHOP) as admin:
        assert wait_until(lambda: admin.messages_by_key("Inbox", "k"), "the index")


def test_java_can_use_tls_with_nothing_set_up(kind, tools, namesrv, topic):
    with Clients(tools, namesrv.address) as java:
        java.producer(useTLS=True).send(Message(topic, b"hello"))
        assert bodies(receive(java.listener(topic, useTLS=True), 1)) == [b"hello"]


def test_certificates_are_checked_both_ways(lab, kind, tmp_path):
    def keys(side, certificate, key):
        return {f"tls.{side}.certPath": certificate, f"tls.{side}.keyPath": key}

    def client(trusted, own):
        checking = {
            "tls.client.authServer": "true",
            "tls.client.trustCertPath": trusted.certificate,
        }
        return {
            "tls.test.mode.enable": "false",
            **checking,
            **(keys("client", *own) if own else {}),
        }

    def java_send(properties, **settings):
        options = [*jvm.LIGHT, *(f"-D{name}={value}" for name, value in properties.items())]
        driver = lab.driver(TOOLS_VERSION, options)
        with Clients(driver, namesrv.address) as java:
            settings = {"useTLS": True, "sendMsgTimeout": 5000, **settings}
            return java.producer(**settings).send(ORDER)["sendStatus"]

    ours, theirs = Authority(tmp_path, "ours"), Authority(tmp_path, "theirs")
    member, forged = ours.issue("member"), theirs.issue("forged")
    served = {"tls.test.mode.enable": False, **keys("server", *ours.issue("server"))}
    namesrv = lab.namesrv(kind, **served)
    demands = {
        "tls.server.mode": "enforcing",
        "tls.server.need.client.auth": "require",
        "tls.server.authClient": True,
        "tls.server.trustCertPath": ours.certificate,
    }
    lab.broker(kind, namesrv, **served | demands | client(ours, member) | {"tls.enable": True})

    assert java_send(client(ours, member)) == "SEND_OK"
    for refused in (client(ours, None), client(ours, forged), client(theirs, member)):
        with pytest.raises(JavaError):
            java_send(refused)
    with pytest.raises(JavaError):
        java_send({}, useTLS=False)

    tls = Tls(ca_file=ours.certificate, certificate_file=member[0], key_file=member[1])
    with blocking.Producer(namesrv.address, tls=tls) as producer:
        assert producer.send(PythonMessage("Orders", "x")).queue.topic == "Orders"
    stranger = blocking.Producer(namesrv.address, tls=Tls(ca_file=ours.certificate))
    with stranger, pytest.raises(Unanswered):
        stranger.send(PythonMessage("Orders", "x"), timeout=2)
