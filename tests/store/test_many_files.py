"""Both twins, on the real disk."""

import os

import pytest

from txrocket.runtime.disk import OsDisk, VolatileDisk
from txrocket.runtime.platforms import syncfs


@pytest.fixture(params=["many_files", "many_files_compiled"])
def twin(request):
    return pytest.importorskip(f"txrocket.runtime.{request.param}")


@pytest.fixture
def folder(tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    yield descriptor
    os.close(descriptor)


def test_files_and_folders_are_made_and_what_was_there_is_kept(twin, folder, tmp_path):
    assert twin.write_parts(folder, [("a/0/x", 1, b"ab"), ("a/1/x", 0, bytearray(b"c"))], 6)
    assert twin.write_parts(folder, [("a/0/x", 3, b"d")], 6)
    assert twin.write_parts(folder, [], 6)
    assert (tmp_path / "a/0/x").read_bytes() == b"\0abd\0\0"
    parts = [("a/1/x", 0, 2), ("a/0/x", 3, 9), ("a/0/x", 0, 0), ("b/x", 0, 1), ("a/0/x/y", 0, 1)]
    assert twin.read_parts(folder, parts) == [(6, b"c\0"), (6, b"d\0\0"), (6, b""), *[(0, b"")] * 2]


def test_a_failure_is_raised_and_leaves_no_file_open(twin, folder, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    open_before = len(os.listdir("/dev/fd"))
    with pytest.raises(NotADirectoryError, match="file/x"):
        twin.write_parts(folder, [("good", 0, b"a"), ("file/x", 0, b"a"), ("late", 0, b"a")], 1)
    with pytest.raises(OSError, match="Invalid argument"):
        twin.write_parts(folder, [("good", -1, b"a")], 1)
    with pytest.raises(IsADirectoryError):
        twin.read_parts(folder, [("folder", 0, 1)])
    assert len(os.listdir("/dev/fd")) <= open_before
    assert not (tmp_path / "late").exists()


def test_a_tree_is_offered_only_where_its_sync_can_be_trusted(tmp_path, monkeypatch):
    if tree := OsDisk().open_tree(tmp_path):
        assert tree.write([("a/b", 0, b"hello")], 8)
        tree.sync()
        assert OsDisk().read_parts(tmp_path, [("a/b", 1, 2)]) == [(8, b"el")]
    for name, value in (("_FIRST_KERNEL", (999, 0)), ("_TRUSTED_KINDS", {})):
        with monkeypatch.context() as patch:
            patch.setattr(syncfs, name, value)
            assert OsDisk().open_tree(tmp_path) is None
            assert VolatileDisk().open_tree(tmp_path) is not None
