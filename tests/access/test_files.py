"""ACL files as people type them, and as mqadmin changes them."""

import pytest

from tests.access.test_rights import guarded, is_denied
from tests.support.acl import ADMIN, RULES, SHOP, STRANGER, write_rules
from tests.support.broker import Rig, send_request
from tests.support.machine import FakeMachine
from txrocket import Credentials
from txrocket._errors import StartError
from txrocket.access.files import AclFiles
from txrocket.settings.patterns import AddressList
from txrocket.wire import requests as r


def may_send(rig, credentials, topic, ip="127.0.0.1"):
    return not is_denied(rig.connect(ip, credentials).call(send_request(topic), b"x"))


def summary(home):
    accounts = AclFiles(FakeMachine.new(), home).rules.accounts.values()
    return [(a.key, a.secret, a.is_admin, a.topic_default, a.topics, a.groups) for a in accounts]


@pytest.mark.parametrize(
    "text",
    [
        RULES.replace("\n", "\r\n"),
        RULES.replace("\n", "  \n"),
        "\ufeff# 权限\n---\n" + RULES,
        RULES.encode("utf-16"),
        RULES.replace("012345670", '"012345670"').replace("true", "True"),
        RULES.replace("Orders=PUB|SUB", "Orders = SUB | PUB").replace("Address:", "Address: null"),
        RULES + "      -\ndataVersion:\n  - {counter: 3, timestamp: 1700000000000}\n",
    ],
)
def test_a_file_means_the_same_however_it_was_typed(tmp_path, text):
    write_rules(tmp_path)
    expected = summary(tmp_path)
    assert expected[1][:2] == ("shop-app", "012345670")
    write_rules(tmp_path, text)
    assert summary(tmp_path) == expected


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [
        ("    admin", "\tadmin", "line 5 is not valid YAML"),
        ("Address:", "Address: *", "line 8 .* quotes"),
        ("secretKey: 012345670", "secretKey: @012345670", "line 7 is not valid YAML"),
        ("secretKey: 012345670", "secretKey:012345670: x", r"unknown field `secretKey`"),
        ("secretKey: 012345670", "secretKey: 01234", "'shop-app'.* 7 characters"),
        ("topicPerms", "topicPerm", r"unknown field `topicPerm` - at `\$.accounts\[1\]"),
        ("Orders=DENY", "Orders=deny", "'stranger': 'deny' is not DENY"),
        ("Orders=DENY", "Orders*=DENY", "'stranger': 'Orders\\*' is not"),
        ("Orders=DENY", "Orders", "NAME=RIGHT"),
        ("admin: true", "admin: maybe", "admin"),
        ("Addresses:", "Addresses: [10.*.1.1]", "'10.\\*.1.1' must be an IP address"),
        ("  - accessKey: stranger", "accounts:\n  - accessKey: stranger", "line 17 repeats a key"),
    ],
)
def test_a_mistake_stops_the_start_and_is_named_without_a_secret(tmp_path, good, bad, complaint):
    with pytest.raises(StartError, match=f"plain_acl.yml: .*{complaint}") as error:
        guarded(tmp_path, RULES.replace(good, bad))
    assert "01234" not in str(error.value)


def test_a_missing_file_stops_the_start(tmp_path):
    with pytest.raises(StartError, match="ROCKETMQ_HOME"):
        Rig(aclEnable="true", rocketmqHome=tmp_path)


def test_files_in_the_acl_folder_come_first(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCKETMQ_HOME", str(tmp_path))
    write_rules(tmp_path)
    write_rules(
        tmp_path, "accounts: [{accessKey: stranger, secretKey: '12345678'}]", "acl/a/b.yaml"
    )
    rig = Rig(aclEnable="true")
    assert (may_send(rig, STRANGER, "Other"), may_send(rig, SHOP, "Orders")) == (False, True)


def test_a_change_takes_effect_and_a_broken_file_keeps_the_last_good_rules(tmp_path, log):
    rig = guarded(tmp_path)
    write_rules(tmp_path, RULES.replace("Orders=DENY", "Orders=PUB"))
    rig.advance(2)
    assert may_send(rig, STRANGER, "Orders")
    for spoil in (lambda: write_rules(tmp_path, "accounts: ["), lambda: write_rules(tmp_path, "")):
        spoil()
        rig.advance(10)
        assert may_send(rig, STRANGER, "Orders")
    write_rules(tmp_path).unlink()
    rig.advance(10)
    assert (len(log.lines("error")), may_send(rig, STRANGER, "Orders")) == (3, True)
    write_rules(tmp_path, "accounts: []")
    rig.advance(2)
    assert not may_send(rig, STRANGER, "Orders")


def test_accounts_keep_their_rights_through_updates_by_mqadmin_and_by_hand(tmp_path):
    def check(rig, trusted_ip):
        assert [may_send(rig, who, "Orders") for who in (SHOP, STRANGER)] == [True, False]
        assert [may_send(rig, who, "Other") for who in (SHOP, STRANGER)] == [False, True]
        assert may_send(rig, None, "Orders", trusted_ip)

    rig, path = guarded(tmp_path), tmp_path / "conf/plain_acl.yml"
    path.chmod(0o640)
    rig.connect(credentials=ADMIN).ok(r.UpdateTrustedAddresses("10.0.0.{1,2},10.9.9.9"))
    check(rig, "10.0.0.2")
    path.write_text(path.read_text().replace("10.9.9.9", "10.8.8.8"))
    rig.advance(2)
    check(rig, "10.8.8.8")
    check(rig.restarted(), "10.8.8.8")
    assert path.stat().st_mode & 0o777 == 0o640


def test_mqadmin_adds_changes_and_deletes_accounts(tmp_path):
    rig, newcomer = guarded(tmp_path), Credentials("newcomer", "yes: #no")
    admin = rig.connect(credentials=ADMIN)
    admin.ok(r.UpdateAccount("newcomer", newcomer.secret_key, topic_perms="A=PUB,B=SUB"))
    admin.ok(r.UpdateAccount("newcomer", default_topic_perm="PUB"))
    assert [may_send(rig, newcomer, topic) for topic in "ABC"] == [True, False, True]
    assert admin.json(r.GetAcl())["plainAccessConfigs"][-1]["topicPerms"] == ["A=PUB", "B=SUB"]
    admin.ok(r.DeleteAccount("newcomer"))
    assert not may_send(rig, newcomer, "A")
    assert '"counter":3' in admin.ok(r.GetAclVersion()).fields["version"]


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (r.UpdateAccount("newcomer"), 209),
        (r.UpdateAccount("shop-app", topic_perms="Orders=ALL"), 209),
        (r.DeleteAccount("nobody"), 210),
        (r.UpdateTrustedAddresses("localhost"), 211),
        (r.UpdateTrustedAddresses("*", "elsewhere.yml"), 211),
    ],
)
def test_a_bad_change_leaves_the_file_alone(tmp_path, request_, code):
    assert guarded(tmp_path).connect(credentials=ADMIN).call(request_).code == code
    assert (tmp_path / "conf/plain_acl.yml").read_text() == RULES


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("10.1.2.3", "10.1.2.3", "10.1.2.30"),
        ("10.1.2.*", "10.1.2.255", "10.1.20.1"),
        ("10.1.*.*", "10.1.9.9", "10.10.0.0"),
        ("10.1.*", "10.1.9.9", "::1"),
        ("10.1.2.5-20", "10.1.2.20", "10.1.2.21"),
        ("10.1.5-7.*", "10.1.6.1", "10.1.8.1"),
        ("10.1.2.{3, 4}", "10.1.2.4", "10.1.2.5"),
        ("10.0.0.1, 10.0.0.9", "10.0.0.9", "10.0.0.5"),
        ("10.16.0.0/12", "10.31.0.1", "10.32.0.1"),
        ("::1", "0:0:0:0:0:0:0:1", "0.0.0.1"),
        ("fd00:1::*", "fd00:1::ffff", "fd00:1::1:0"),
        ("fd00:1:1-a:*", "fd00:1:a::1", "fd00:1:b::1"),
    ],
)
def test_address_patterns(pattern, inside, outside):
    assert [ip in AddressList([pattern]) for ip in (inside, outside)] == [True, False]


@pytest.mark.parametrize(
    "pattern", ["host", "10.1.2", "10.1.2.9-3", "10.1.2.3/8", "10.1.2.300", "10.1-2.3.4"]
)
def test_a_pattern_that_is_unclear_is_refused(pattern):
    with pytest.raises(ValueError, match="an IP address"):
        AddressList([pattern])
