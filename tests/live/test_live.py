import os
import subprocess

import pytest

from tests.live.cluster.run import Run, has_passed
from tests.live.kills import run_rounds
from tests.live.soak import soak
from tests.support.broker import bodies, pull_request, send_request
from tests.support.live import LiveBroker, wait_until
from txrocket.wire.codes import ResponseCode


@pytest.mark.parametrize("flush", ["SYNC_FLUSH", "ASYNC_FLUSH"])
def test_kills_under_load_lose_nothing(tmp_path, flush):
    assert run_rounds(tmp_path, flush, rounds=3) > 0


def test_ten_thousand_queues_work_with_1024_open_files(tmp_path):
    def in_chunks(client, requests):
        chunks = (requests[at : at + 200] for at in range(0, len(requests), 200))
        return [reply for chunk in chunks for reply in client.call_all(chunk)]

    queues = range(10_000)
    with LiveBroker(tmp_path, tmp_path / "log", max_open_files=1024) as broker:
        broker.start()
        client = broker.connect()
        client.create_topic(reads=len(queues))
        receipts = in_chunks(client, [(send_request(queue=q), b"%d" % q) for q in queues])
        assert {receipt.code for receipt in receipts} == {0}
        broker.stop()
        broker.start()
        pulled = in_chunks(broker.connect(), [(pull_request(queue=q), b"") for q in queues])
        assert list(map(bodies, pulled)) == [[b"%d" % queue] for queue in queues]
        broker.stop()


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if os.geteuid() != 0 or subprocess.run(mount).returncode:
        pytest.skip("mounting a small file system takes root")
    yield folder
    subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize(("watermark", "cause"), [(90, "% full"), (100, "No space left")])
def test_a_full_file_system_refuses_sends_cleanly_and_recovers(
    small_disk, tmp_path, watermark, cause
):
    keys = {"diskMinFreeBytes": 0, "diskSpaceWarningLevelRatio": watermark}
    keys |= {"mappedFileSizeCommitLog": 2**20, "cleanFileForciblyEnable": "false"}
    keys |= {"cleanResourceInterval": 50, "maxHashSlotNum": 1000}
    (ballast := small_disk / "ballast").write_bytes(b"x" * 4 * 2**20)
    stored = []

    def send():
        body = b"%d" % len(stored) + b"." * 10_000
        reply = client.call(send_request(properties={"KEYS": "key"}), body)
        assert reply.code in (ResponseCode.SUCCESS, ResponseCode.SERVICE_NOT_AVAILABLE), (
            reply.remark
        )
        stored.extend([body] * (reply.code == ResponseCode.SUCCESS))
        return reply

    with LiveBroker(small_disk, tmp_path / "log", **keys) as broker:
        broker.start()
        client = broker.connect()
        while send().code == ResponseCode.SUCCESS:
            pass
        wait_until(lambda: cause in (send().remark or ""))
        assert client.bodies() == stored

        broker.kill()
        broker.start()
        client = broker.connect()
        assert client.bodies() == stored

        ballast.unlink()
        wait_until(lambda: send().code == ResponseCode.SUCCESS)
        broker.stop()
        broker.start()
        assert broker.connect().bodies() == stored
        broker.stop()


def test_a_cluster_loses_nothing_through_a_short_run_of_faults(tmp_path):
    with Run(tmp_path, seed=0, longest_fault_s=1) as run:
        run.start()
        for fault in ("kill master", "partition namesrv", "pause slave", "wipe master"):
            run.inflict(fault)
        verdict = run.verdict()
    assert has_passed(verdict), verdict
    assert verdict["sends"]["OK"] >= 500


def test_a_short_soak(tmp_path):
    sent, _, _ = soak(tmp_path, rounds=2, round_s=3)
    assert len(sent) == 14
