"""The real disk, where it has to behave as the simulated one does."""

import fcntl
import subprocess
import sys

import pytest

from tests.support.broker import Rig
from txrocket._errors import StartError
from txrocket.runtime.disk import DiskUsage, OsDisk, make_folders, zero_from


def test_a_broker_runs_and_restarts_on_real_files(tmp_path):
    rig = Rig(OsDisk(), storePathRootDir=tmp_path / "a/b", diskMinFreeBytes=1)
    sent = rig.client.send_numbered(50, size=3000, KEYS="key")
    assert rig.restarted().client.bodies() == sent


def test_the_log_can_have_a_folder_of_its_own(tmp_path):
    folders = {"storePathRootDir": tmp_path / "root", "storePathCommitLog": tmp_path / "log"}
    rig = Rig(OsDisk(), diskMinFreeBytes=1, **folders)
    rig.client.send(b"hello")
    assert b"hello" in (tmp_path / "log" / ("0" * 20)).read_bytes()
    assert not (tmp_path / "root/commitlog").exists()


def test_reads_writes_and_zeroing(tmp_path):
    disk = OsDisk()
    make_folders(disk, tmp_path / "x/y")
    file = disk.open(tmp_path / "x/y/file", create=True)
    file.write(2, b"abcdef")
    zero_from(file, 5, 10)
    assert file.read(0, 99) == file.read_cached(0, 10) == b"\0\0abc\0\0\0\0\0"
    assert file.read_cached(0, 11) is None
    disk.remove(tmp_path / "x")
    assert (disk.size(tmp_path / "x/y/file"), disk.names(tmp_path / "x")) == (None, [])


def test_the_lock_is_the_record_lock_that_java_takes(tmp_path):
    def can_lock():
        script = f"import fcntl; fcntl.lockf(open('lock', 'w'), {fcntl.LOCK_EX | fcntl.LOCK_NB}, 1)"
        return not subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, capture_output=True
        ).returncode

    rig = Rig(OsDisk(), storePathRootDir=tmp_path)
    assert not can_lock()
    rig.stop()
    assert can_lock()


def test_a_root_that_cannot_be_a_folder_is_one_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartError, match=r"cannot open the store .*file"):
        Rig(OsDisk(), storePathRootDir=tmp_path / "file")


def test_disk_use_is_rounded_up():
    assert [DiskUsage(used, 1000 - used).percent for used in (0, 900, 901)] == [0, 90, 91]
