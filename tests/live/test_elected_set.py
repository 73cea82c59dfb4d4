"""Real brokers that elect through a real etcd."""

from contextlib import ExitStack

import pytest

from tests.live.cluster.books import close_books
from tests.live.cluster.elected_set import TOPIC, ElectedSet
from tests.live.cluster.steady import Clients
from tests.support.acl import ADMIN, SHOP, write_rules
from tests.support.broker import send_request
from tests.support.certificates import Authority
from tests.support.live import LiveClient, wait_until
from txrocket import Message, Tls, blocking
from txrocket.wire.codes import ResponseCode


@pytest.fixture
def new_set(tmp_path):
    with ExitStack() as stack:

        def new_set(**options):
            members = stack.enter_context(ElectedSet(tmp_path, **options))
            sets.append(members)
            return members

        sets = []
        yield new_set
        assert not any(members.tracebacks() for members in sets)


def complaint(members, member, piece):
    """Waits until it says this, both when asked and in its log."""
    wait_until(lambda: piece in (members.status(member).complaint or ""))
    wait_until(lambda: piece in member.log)
    return members.status(member).complaint


def send_code(member):
    with LiveClient(member.address) as client:
        return client.call(send_request(TOPIC), b"hello").code


def test_a_killed_master_loses_nothing_under_access_control_and_tls(new_set, tmp_path):
    write_rules(tmp_path)
    authority = Authority(tmp_path, "authority")
    certificate, key = authority.issue("server")
    serving = {
        "tls.server.mode": "enforcing",
        "tls.server.certPath": certificate,
        "tls.server.keyPath": key,
    }
    dialling = {"tls.enable": "true", "tls.client.trustCertPath": authority.certificate}
    members = new_set(credentials=ADMIN, authority=authority.certificate, **serving, **dialling)
    members.name_servers[0].keys |= serving
    members.start()
    with pytest.raises(ConnectionResetError):
        send_code(members.master())

    with Clients(tmp_path, members.namesrv) as clients:
        options = {"credentials": SHOP, "tls": Tls(ca_file=authority.certificate)}
        clients.our_sender("shop", is_ordered=True, **options)
        clients.our_reader("billing", **options)
        clients.wait_for_receipts()
        members.kill(former := members.master())
        clients.wait_for_receipts()
        members.revive(former)
        members.wait_until_whole()
        books = close_books(clients)["billing"]
    assert members.master() is not former
    assert (books.lost, books.out_of_order) == (0, 0)
    assert books.deliveries > 1


def test_an_etcd_that_is_unreachable_or_refuses_is_named_and_then_used(new_set):
    members = new_set(size=1, minInSyncReplicas=1, etcdUser="broker", etcdPassword="open-barley")
    etcd, (member,) = members.etcd, members.members
    members.launch(*etcd.nodes)
    complaint(members, member, f"{etcd.endpoints} refuses connections")

    member.pause()
    etcd.start().require_user("broker", "open-sesame", "/txrocket/")
    member.resume()
    complaint(members, member, f"{etcd.endpoints} rejects etcdUser and etcdPassword")

    etcd.control(
        "--user=root:root-password",
        "user",
        "passwd",
        "broker",
        "--interactive=false",
        typed="open-barley\n",
    )
    assert members.master() is member
    assert "open-barley" not in member.log


def test_too_few_members_and_another_file_size_are_named_and_then_mended(new_set):
    members = new_set(size=2)
    first, second = members.members
    members.launch(second)
    assert "only 1 of the 1 known" in complaint(members, first, "minInSyncReplicas is 2")
    assert send_code(first) == ResponseCode.SERVICE_NOT_AVAILABLE

    second.keys["mappedFileSizeCommitLog"] *= 2
    second.start()
    complaint(members, second, "mappedFileSizeCommitLog")
    assert send_code(first) == ResponseCode.SERVICE_NOT_AVAILABLE

    second.kill()
    second.wipe()
    second.keys["mappedFileSizeCommitLog"] //= 2
    second.start()
    members.wait_until_whole()
    members.create_topic()
    assert send_code(members.master()) == ResponseCode.SUCCESS


@pytest.mark.parametrize("order", ["slave first", "master first"])
def test_a_static_pair_is_given_etcd_one_node_at_a_time(new_set, order):
    def send(body):
        """Through a new producer, as the route may have changed."""
        with blocking.Producer(members.namesrv) as producer:
            producer.send(Message(TOPIC, body), order_key="key")
        sent.append(body)

    members, sent = new_set(size=2, minInSyncReplicas=1, etcdEndpoints=""), []
    master, slave = members.members
    slave.keys |= {"brokerRole": "SLAVE", "brokerId": 1}
    members.launch()
    members.create_topic()
    send(b"static")
    wait_until(lambda: members.status(slave).log_end == members.status(master).log_end)

    for member in (slave, master) if order == "slave first" else (master, slave):
        member.stop()
        if member is slave:
            send(b"which the slave lacks")
        member.keys["etcdEndpoints"] = members.etcd.endpoints
        member.start()
        assert members.master() is master
        members.create_topic()
        send(b"after a restart")
    members.wait_until_whole()

    master.kill()
    assert members.master() is slave
    with LiveClient(slave.address) as client:
        assert [body for n in range(4) for body in client.bodies(TOPIC, n)] == sent
