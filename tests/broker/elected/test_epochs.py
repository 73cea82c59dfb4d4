import os
import shutil

import pytest

from txrocket.broker.replication.epochs import common_end, extended
from txrocket.runtime.disk import OsDisk
from txrocket.wire.log_stream import Epoch


def history(**starts):
    return [Epoch(number, tag, start) for number, (tag, start) in enumerate(starts.items(), 1)]


@pytest.mark.parametrize(
    ("ours", "our_end", "theirs", "common"),
    [
        (history(a=0), 50, history(a=0), 50),
        (history(a=0), 150, history(a=0, b=100), 100),
        (history(a=0, b=80), 150, history(a=0, c=100), 80),
        (history(a=0, b=100), 150, history(a=0, c=80, d=80), 80),
        (history(a=0, b=100, c=300), 90, history(a=0, d=95), 90),
        (history(a=100), 90, history(a=100), None),
        (history(a=0), 50, history(b=0), None),
    ],
)
def test_where_two_logs_part(ours, our_end, theirs, common):
    assert common_end(ours, our_end, theirs, 1000) == common


def test_a_new_epoch_drops_those_that_were_never_reached():
    longer = extended(history(a=0, b=100, c=200, d=900), Epoch(5, "e", 500))
    assert [epoch.tag for epoch in longer] == ["a", "b", "c", "e"]


def test_a_real_file_keeps_its_birth_and_a_copy_has_another(tmp_path):
    disk, path = OsDisk(), tmp_path / "file"
    birth = disk.open(path, create=True).birth()
    path.write_text("changed")
    os.chmod(path, 0o600)
    assert disk.open(path.rename(tmp_path / "moved")).birth() == birth
    while disk.open(shutil.copy2(tmp_path / "moved", path)).birth() == birth:
        path.unlink()  # it was made within the same tick of the kernel's clock
