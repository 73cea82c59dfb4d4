"""Backups and restores that must not go ahead, or do not get to their end."""

import errno
import re
from random import Random

import pytest

from tests.support.backups import FOLDER, Shelf
from tests.support.broker import ROOT, Rig
from tests.support.disk import SimulatedDisk
from txrocket._errors import StartError
from txrocket.runtime.disk import make_folders
from txrocket.runtime.state_file import write_state
from txrocket.store.backup.archive import MANIFEST_FILE
from txrocket.store.backup.manifest import BackupError
from txrocket.store.backup.restore import restore
from txrocket.store.backup.source import Source


@pytest.fixture
def sent(client):
    return client.send_numbered(20, size=4000)


@pytest.fixture
def shelf(rig, sent):
    (shelf := Shelf()).back_up(rig)
    return shelf


def power_cuts_during(disk, action):
    """The disk as a power cut would leave it, before each change that `action` makes."""
    cut, random = [], Random(1)
    disk.before = lambda change, _: change != "page" and cut.append(disk.after_power_cut(random))
    action()
    disk.mend()
    return cut


def remove(disk, path):
    disk.remove(path)


def shorten(disk, path):
    disk.open(path).resize(disk.size(path) - 1)


def alter(disk, path):
    middle = disk.size(path) // 2
    disk.overwrite(path, middle, bytes([disk.read_all(path)[middle] ^ 1]))


@pytest.mark.parametrize("spoil", [remove, shorten, alter])
def test_each_spoilt_file_is_refused_by_name(rig, shelf, spoil):
    names = shelf.files().keys() - {"lock"}
    assert len(names) > 6
    for name in names:
        spoilt = Shelf(shelf.disk.backup())
        spoil(spoilt.disk, FOLDER / name)
        files, target = spoilt.files(), SimulatedDisk()
        with pytest.raises(BackupError, match=re.escape(name)):
            restore(spoilt.archive, target, ROOT)
        with pytest.raises(BackupError, match=re.escape(name)):
            spoilt.back_up(rig)
        assert (target.names(ROOT.parent), spoilt.files()) == ([], files)


def test_a_backup_of_a_later_format_is_refused(shelf):
    write_state(shelf.disk, [FOLDER / MANIFEST_FILE], b'{"version":2}')
    with pytest.raises(BackupError, match=r"has format 2.*upgrade txrocket"):
        shelf.restored()


def another_store(rig):
    (other := Rig(now_s=rig.clock.seconds() + 1)).client.send_numbered(30, size=4000)
    return other


def with_other_file_sizes(rig):
    return Rig(mappedFileSizeCommitLog=131072)


def a_shorter_store(rig):
    return Rig()


def with_all_expired(rig):
    rig.expire_old_files()
    return rig


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (another_store, "their logs differ"),
        (with_other_file_sizes, "its mappedFileSizeCommitLog is 131072"),
        (a_shorter_store, "its log ends at offset 0"),
        (with_all_expired, "has expired and the two cannot be compared"),
    ],
)
def test_nothing_is_added_from_a_store_that_does_not_continue_it(rig, shelf, make, cause):
    files = shelf.files()
    with pytest.raises(BackupError, match=f"does not continue the backup.*{cause}"):
        shelf.back_up(make(rig))
    assert shelf.files() == files


def test_nothing_is_added_from_a_history_that_has_diverged(rig, client, shelf):
    fork = rig.reopened(shelf.restored())
    client.send(b"ours")
    fork.client.send_numbered(2)
    shelf.back_up(rig)
    files = shelf.files()
    with pytest.raises(BackupError, match="their logs differ"):
        shelf.back_up(fork)
    assert shelf.files() == files


def test_a_folder_with_other_files_is_left_alone(rig):
    shelf = Shelf()
    make_folders(shelf.disk, FOLDER / "photos")
    with pytest.raises(BackupError, match="is not empty"):
        shelf.back_up(rig)
    assert shelf.disk.names(FOLDER) == ["photos"]


def test_two_backups_do_not_share_a_folder(rig, shelf):
    def second():
        with pytest.raises(BackupError, match="another backup is being written"):
            shelf.back_up(rig)
        refused.append(True)

    refused = []
    shelf.back_up(rig, second)
    assert refused


def test_a_store_that_apache_used_last_is_refused(rig):
    rig.stop()
    rig.disk.overwrite(ROOT / "checkpoint", 0, b"later")
    with pytest.raises(BackupError, match="start txrocket on it first"):
        Shelf().back_up(rig)


def test_a_missing_log_file_is_named(rig, client):
    client.send_numbered(40, size=4000)
    rig.disk.remove(path := ROOT / "commitlog" / f"{65536:020}")
    with pytest.raises(BackupError, match=f"{path} is missing"):
        Shelf().back_up(rig)


def test_a_store_that_never_holds_still_is_given_up(rig, shelf, monkeypatch):
    def disturbed_view(source, view=Source.view):
        rig.core.store.delete_topic("Passing")
        rig.machine.wait(rig.core.store.save_deletions())
        return view(source)

    monkeypatch.setattr(Source, "view", disturbed_view)
    with pytest.raises(BackupError, match="deleted during each of 20 attempts"):
        shelf.back_up(rig)


def test_an_interrupted_first_backup_is_refused_and_can_be_made_again(rig, sent):
    shelf = Shelf()
    shelf.disk.fail("write", "state-", errno.ENOSPC)
    with pytest.raises(OSError, match="No space"):
        shelf.back_up(rig)
    shelf.disk.mend()
    with pytest.raises(BackupError, match="the first backup has not finished"):
        shelf.restored()
    manifest = shelf.back_up(rig).manifest
    assert shelf.files().keys() == {"lock", MANIFEST_FILE, *(p.file_name for p in manifest.parts)}
    assert rig.reopened(shelf.restored()).client.bodies() == sent


def test_an_interrupted_backup_leaves_the_former_or_the_new_one(rig, client, shelf):
    former = shelf.archive.checked_manifest()
    client.send_numbered(20, size=4000)
    rig.advance(6)
    disks = power_cuts_during(shelf.disk, lambda: shelf.back_up(rig))
    new = shelf.archive.checked_manifest()
    left = [Shelf(disk).archive.checked_manifest() for disk in disks]
    assert left.count(former) + left.count(new) == len(left)
    assert left[0] == former != new == left[-1]
    assert [Shelf(disk).back_up(rig).manifest.log_end for disk in disks[::5]] == [
        new.log_end
    ] * len(disks[::5])
    assert Shelf(shelf.disk.after_power_cut(Random(1))).archive.checked_manifest() == new


@pytest.mark.parametrize("is_running", [True, False])
def test_a_restore_overwrites_no_store(rig, shelf, is_running):
    if not is_running:
        rig.stop()
    changes = []
    rig.disk.before = lambda *change: changes.append(change)
    with pytest.raises(BackupError, match="is not empty"):
        restore(shelf.archive, rig.disk, ROOT)
    assert changes == []


def test_a_new_volume_counts_as_empty(rig, shelf, sent):
    make_folders(disk := SimulatedDisk(), ROOT / "lost+found")
    assert rig.reopened(shelf.restored(disk)).client.bodies() == sent


def test_no_broker_opens_a_store_whose_restore_was_interrupted(rig, shelf, sent):
    target = SimulatedDisk()
    disks = power_cuts_during(target, lambda: restore(shelf.archive, target, ROOT))
    begun = [disk for disk in disks if set(disk.names(ROOT)) - {"lock"}]
    unfinished = [disk for disk in begun if "txrocketRestoring" in disk.names(ROOT)]
    assert len(unfinished) > 50
    for disk in unfinished:
        with pytest.raises(StartError, match=r"a restore to .* has not finished"):
            rig.reopened(disk)
    for disk in [*begun, target.after_power_cut(Random(1))]:
        if disk not in unfinished:
            assert rig.reopened(disk).client.bodies() == sent
    again = shelf.restored(unfinished[len(unfinished) // 2].after_kill())
    assert rig.reopened(again).client.bodies() == sent
