"""Message types and FIFO groups, through the commands and the admin client."""

import pytest

from tests.support.command import complaint, run, value
from txrocket import InvalidArgument, blocking


def settings(group):
    (only,) = value("group show", group)["settings"]
    return only["fifo"], only["max_retries"], only["enabled"]


def test_a_topic_keeps_its_type_until_another_is_given(rocketmq):
    value("topic create Orders --message-type fifo")
    value("topic update Orders --queues 9")
    with blocking.Admin() as admin:
        admin.create_topic("Orders", 10)
        assert value("topic show Orders")["message_type"] == "FIFO"
        assert "Message type: FIFO" in run("topic show Orders").out
        admin.create_topic("Orders", 10, message_type="DELAY")
        with pytest.raises(InvalidArgument, match="one of NORMAL"):
            admin.create_topic("Orders", message_type="ORDERED")
    assert [row["message_type"] for row in value("topic list")] == ["DELAY"]
    value("topic update Orders --message-type MIXED")
    assert [(row["message_type"], row["read_queues"]) for row in value("topic list")] == [
        (None, 10)
    ]


def test_a_group_keeps_what_a_change_does_not_name(rocketmq):
    value("group create billing --fifo --max-retries 3")
    assert "already" in complaint("group create billing")
    value("group update billing --disable")
    assert settings("billing") == (True, 3, False)
    with blocking.Admin() as admin:
        admin.create_group("billing", max_retries=5)
        assert settings("billing") == (True, 5, True)
        admin.create_group("audit", fifo=True)
    value("group update billing --no-fifo")
    assert {row["group"]: row["fifo"] for row in value("group list")} == {
        "audit": True,
        "billing": False,
    }
    assert "no group typo" in complaint("group update typo --fifo")
    assert "give --fifo" in complaint("group update billing", status=2)
