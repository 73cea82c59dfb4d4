"""The options and messages of `txrocket backup` and `restore`, on a real disk."""

import subprocess
import sys

import pytest

from tests.support.broker import Rig, log_offset
from tests.support.command import complaint
from txrocket.runtime.disk import VolatileDisk
from txrocket.store.backup.read_only import ReadOnlyDisk


def txrocket(*arguments):
    command = [sys.executable, "-m", "txrocket", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("line", ["restore backup", "restore backup store --check"])
def test_a_restore_takes_a_store_or_only_checks(line):
    assert "give either STORE or --check" in complaint(line, status=2)


def test_a_folder_that_is_no_store_is_named_and_no_backup_is_begun(tmp_path):
    ran = txrocket("backup", tmp_path, tmp_path / "backup")
    assert (ran.returncode, list(tmp_path.iterdir())) == (1, [])
    assert f"txrocket: {tmp_path} is not a store" in ran.stderr


def test_a_log_that_is_mounted_elsewhere_is_found_and_its_damage_is_told(tmp_path):
    rig = Rig(VolatileDisk(), storePathRootDir=tmp_path / "data" / "store", diskMinFreeBytes=1)
    _, middle, last = (log_offset(rig.client.send()) for _ in range(3))
    rig.stop()
    log = rig.config.log_folder.rename(tmp_path / "mounted")
    rig.disk.open(log / f"{0:020}").write(middle + 4, b"junk")
    ran = txrocket("backup", tmp_path / "data", tmp_path / "backup", "--log-folder", log)
    assert (ran.returncode, ran.stdout[:6]) == (0, "Added ")
    assert f"{last - middle} bytes of that log were damaged in the store" in ran.stderr


def test_a_file_that_was_replaced_by_its_like_has_another_birth(tmp_path):
    for name in ("state", "draft"):
        (tmp_path / name).write_bytes(b"{}")
    before = ReadOnlyDisk().open(tmp_path / "state").birth()
    assert ReadOnlyDisk().open(tmp_path / "state").birth() == before
    (tmp_path / "draft").replace(tmp_path / "state")
    assert ReadOnlyDisk().open(tmp_path / "state").birth() != before
