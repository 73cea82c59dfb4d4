"""Plain sends go from their bytes to the log, and nobody can tell that they have."""

import random

import pytest

from tests.support.acl import RULES, SHOP, STRANGER, write_rules
from tests.support.broker import ROOT, Rig, bodies, pull_request, send_request
from tests.support.send_frames import ACCOUNT, some_sends
from tests.support.world.scenes import started
from txrocket import Credentials
from txrocket.broker.publishing.admission import Admission
from txrocket.loops import loops
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import encode_frame
from txrocket.wire.records import BatchEntry, encode_batch
from txrocket.wire.signing import sign


@pytest.fixture
def admitted(monkeypatch):
    """The bodies of the sends that have gone the long way."""
    seen, admit = [], Admission._admit

    def noting(self, session, record, *rest):
        seen.append(record.body)
        admit(self, session, record, *rest)

    monkeypatch.setattr(Admission, "_admit", noting)
    return seen


def guarded(home, rules=RULES):
    write_rules(home, rules)
    return Rig(aclEnable="true", rocketmqHome=home)


def signed(credentials, body, topic="Orders"):
    return sign(send_request(topic).command(body), credentials)


def codes_for(client, commands):
    """They come in one read, signed as they are."""
    for opaque, command in enumerate(commands, 1000):
        command.opaque = opaque
    client.connection.dataReceived(b"".join(map(encode_frame, commands)))
    return [client.reply(command.opaque).code for command in commands]


@pytest.mark.parametrize("has_acl", [False, True])
def test_any_frames_are_stored_and_answered_as_the_long_way_does(
    monkeypatch, tmp_path, admitted, has_acl
):
    def outcome():
        random.seed(0)  # by which a send to no queue in particular gets one
        account = f"{{accessKey: {ACCOUNT.access_key}, secretKey: {ACCOUNT.secret_key}, admin: true"
        rules = f"accounts: [{account}, defaultTopicPerm: PUB}}]"
        rig = guarded(tmp_path, rules) if has_acl else Rig()
        chance, replies = random.Random(1), []
        for _ in range(400):
            client = rig.connect(credentials=ACCOUNT)
            client.connection.peer_host = bytes(8)
            client.send(topic="Open")
            client.connection.dataReceived(some_sends(chance) + some_sends(chance))
            rig.settle()
            its = FrameDecoder().feed(client.transport.value())
            replies.append((sorted(map(repr, its)), client.connection.is_open))
        folder = ROOT / "commitlog"
        return replies, [rig.disk.read_all(folder / name) for name in rig.disk.names(folder)]

    # Sends that share a write would otherwise come after the note of a topic that one has made.
    monkeypatch.setattr("txrocket.broker.tables.topics.Topics.unrecorded", lambda _: ())
    quickly, long_ways = outcome(), len(admitted)
    monkeypatch.setattr(loops, "is_send", lambda *_: False)
    assert quickly == outcome()
    assert len(admitted) - 2 * long_ways > 300


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("kind", [requests.Send, requests.SendV2, requests.SendBatch])
def test_single_sends_and_batches_take_the_short_cut_wherever_a_read_ends(
    client, admitted, kind, binary
):
    client.create_topic()
    batch = encode_batch([BatchEntry(0, b"b", {}), BatchEntry(0, b"c", {"KEYS": "k"})])
    for cut in range(0, 500, 7):
        sends = (send_request(kind=kind), b"a"), (send_request(kind=kind, batch=True), batch)
        opaques, frames = zip(*(client.frame(*its, binary=binary) for its in sends), strict=True)
        client.connection.dataReceived(b"".join(frames)[:cut])
        client.connection.dataReceived(b"".join(frames)[cut:])
        single, both = map(client.reply, opaques)
        assert (both.binary, both.fields["msgId"].count(",")) == (binary, 1)
        stored = client.ok(pull_request(offset=int(single.fields["queueOffset"])))
        assert bodies(stored) == [b"a", b"b", b"c"]
    assert admitted == []


def test_sends_between_other_requests_keep_their_order(client, admitted):
    client.create_topic()
    commands = [
        command
        for number in range(30)
        for command in (
            send_request().command(b"%d" % number),
            requests.GetMaxOffset("Orders", 0).command(),
        )
    ]
    assert set(codes_for(client, commands)) == {ResponseCode.SUCCESS}
    assert bodies(client.ok(pull_request())) == [b"%d" % number for number in range(30)]
    assert admitted == [b"%d" % number for number in range(16, 30)]


def test_none_overtakes_a_request_that_waits(client):
    client.create_topic()
    client.connection.pause("test")
    first = client.begin(send_request(), b"first")
    assert client.reply(first) is None
    client.connection.yield_turn()
    client.connection.resume("test")
    second = client.begin(send_request(), b"second")
    assert [client.reply(each).fields["queueOffset"] for each in (first, second)] == ["0", "1"]


@pytest.mark.parametrize("binary", [False, True])
def test_each_is_refused_in_its_own_encoding_when_the_write_fails(rig, client, admitted, binary):
    client.create_topic()
    rig.disk.fail("write", "commitlog")
    reply = client.call(send_request(), b"lost", binary=binary)
    assert (reply.code, reply.binary) == (ResponseCode.SERVICE_NOT_AVAILABLE, binary)
    assert admitted == []


def test_every_signature_is_checked(tmp_path, admitted):
    client = guarded(tmp_path).connect(credentials=SHOP)
    client.send(b"first")
    forged, borrowed = signed(SHOP, b"signed"), signed(SHOP, b"borrowed")
    forged.body = b"forged"
    borrowed.fields["AccessKey"] = STRANGER.access_key
    for bad in (
        *(forged, borrowed, signed(None, b"unsigned"), signed(STRANGER, b"no right")),
        *(signed(Credentials(SHOP.access_key, "wrong"), b"wrong"), signed(SHOP, b"x", "Inbox")),
    ):
        client.send(b"good")
        assert codes_for(client, [signed(SHOP, b"quick"), bad]) == [0, ResponseCode.SYSTEM_ERROR]
    assert bodies(client.ok(pull_request())) == [b"first", *[b"good", b"quick"] * 6]
    assert b"quick" not in admitted


@pytest.mark.parametrize("change", [("Orders=PUB|SUB", "Orders=SUB"), ("012345670", "another")])
def test_a_change_of_the_rules_holds_for_the_next_send(tmp_path, change):
    client = (rig := guarded(tmp_path)).connect(credentials=SHOP)
    client.send_numbered(3)
    write_rules(tmp_path, RULES.replace(*change))
    rig.advance(2)
    assert "AclException" in client.call(send_request(), b"late").remark


def test_an_address_that_one_account_trusts_cannot_speak_for_another(tmp_path, admitted):
    rig = guarded(tmp_path, RULES.replace("Address:", "Address: 10.0.0.2"))
    client = rig.connect("10.0.0.2", trusted := Credentials("shop-app", ""))
    client.send(b"first")
    commands = [signed(trusted, b"quick"), signed(Credentials("operator", ""), b"other")]
    assert codes_for(client, commands) == [0, ResponseCode.SYSTEM_ERROR]
    assert admitted == [b"first"]


def test_an_elected_master_takes_the_short_cut_and_a_replica_does_not(admitted):
    _, master, replica = started(2)
    master.client.send(b"first")
    master.client.send(b"quick")
    replica.client.send(b"passed on")
    replica.client.send(b"passed on")
    assert b"quick" not in admitted
    assert admitted[-2:] == [b"passed on"] * 2
