import time

import pytest

from tests.support.broker import ROOT, Rig, pull_request, send_request
from txrocket.runtime.disk import DiskUsage
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

GB = 10**9


def fill(rig, percent, free_gb=None):
    free = (100 - percent) * GB if free_gb is None else int(free_gb * GB)
    rig.disk.disk_usage = DiskUsage(free * percent // (100 - percent), free)
    rig.advance(10)


def log_files(rig):
    return len(rig.disk.names(ROOT / "commitlog"))


def aged_rig(hours, hour_of_deletion=False, **keys):
    """Three log files of `hours` ago, the last of them continued with a fourth just now."""
    rig = Rig(**keys)
    rig.client.send(b"lonely", "Quiet")
    for number in range(60):
        rig.client.send(b"%d" % number + bytes(3000), KEYS=" ".join(f"k{n}" for n in range(10)))
    hour = time.localtime(rig.clock.seconds() + hours * 3600).tm_hour
    rig = rig.restarted(hours * 3600, deleteWhen=hour if hour_of_deletion else (hour + 12) % 24)
    rig.client.send_numbered(20, start=60, size=3000)
    rig.advance(5)
    assert log_files(rig) == 4
    return rig


@pytest.mark.parametrize(
    ("hours", "at_the_hour", "percent", "files_left"),
    [
        (73, True, 10, 2),
        (71, True, 10, 4),
        (73, False, 75, 4),
        (73, False, 76, 2),
        (1, False, 85, 4),
    ],
)
def test_old_files_go_at_the_set_hour_or_when_the_disk_fills(
    hours, at_the_hour, percent, files_left
):
    rig = aged_rig(hours, at_the_hour)
    fill(rig, percent)
    assert log_files(rig) == files_left


@pytest.mark.parametrize("then", ["carry on", "restart", "kill", "rebuild"])
def test_queues_and_index_follow_the_log_and_a_late_reader_is_moved_up(then):
    rig = aged_rig(73, hour_of_deletion=True)
    kept = [record for record in rig.client.read_all() if record.log_offset >= 2 * 65536]
    rig.advance(5)
    if then == "rebuild":
        rig.stop()
        rig.disk.remove(ROOT / "consumequeue")
    rig = {"restart": rig.restarted, "kill": rig.killed, "rebuild": rig.reopened}.get(
        then, lambda: rig
    )()
    rig.advance(5)
    first = kept[0].queue_offset
    reply = rig.client.pull(offset=0)
    assert (reply.code, reply.remark) == (ResponseCode.PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL")
    assert reply.fields["nextBeginOffset"] == reply.fields["minOffset"] == str(first)
    assert rig.client.read_all() == kept
    assert (
        rig.client.call(requests.QueryOffset("Orders", 0, "new")).code
        == ResponseCode.QUERY_NOT_FOUND
    )
    assert rig.disk.names(ROOT / "consumequeue/Orders/0")[0] == f"{first // 20 * 400:020}"
    assert len(rig.disk.names(ROOT / "index")) == 2
    assert rig.client.offsets("Quiet") == (1, 1)
    assert rig.restarted().client.send(topic="Quiet").fields["queueOffset"] == "1"


def test_a_pull_whose_file_goes_while_it_reads_is_asked_to_try_again():
    rig = aged_rig(73)
    rig.client.pull()
    rig.disk.is_cold = rig.machine.readers.is_held = True
    pulling = rig.client.begin(pull_request(max_msg_nums=5))
    fill(rig, 80)
    rig.machine.readers.is_held = False
    reply = rig.client.reply(pulling)
    assert (reply.code, reply.remark) == (
        ResponseCode.PULL_RETRY_IMMEDIATELY,
        "MESSAGE_WAS_REMOVING",
    )


def test_above_85_percent_young_files_go_one_by_one_with_a_count_of_the_unread(log):
    rig = aged_rig(1)
    rig.client.commit(5)
    rig.disk.usage = lambda _: DiskUsage(82 + log_files(rig), 18 - log_files(rig))
    rig.advance(10)
    gone = rig.client.offsets()[0] + 1
    assert log_files(rig) == 3
    assert log.lines("warn")[-1].endswith(
        f"{gone} messages were deleted before their time; {gone - 5} were unread"
    )


@pytest.mark.parametrize("keys", [{"cleanFileForciblyEnable": "false"}, {"diskMinFreeBytes": GB}])
def test_young_files_can_be_kept_whatever_the_disk(keys):
    rig = aged_rig(1, **keys)
    fill(rig, 99, free_gb=0.1)
    assert log_files(rig) == 4


def test_above_90_percent_sends_are_refused_with_the_key_and_resume_by_themselves(rig, client):
    fill(rig, 91, free_gb=200)
    refusal = client.call(send_request())
    assert refusal.code == ResponseCode.SERVICE_NOT_AVAILABLE
    assert "limit of 90 % (diskSpaceWarningLevelRatio in broker.conf)" in refusal.remark
    fill(rig, 90)
    client.send()


def test_a_disk_can_be_judged_by_its_free_bytes_instead():
    rig = Rig(diskMinFreeBytes=GB)
    fill(rig, 91, free_gb=200)
    rig.client.send()
    fill(rig, 50, free_gb=0.9)
    assert "diskMinFreeBytes" in rig.client.call(send_request()).remark
