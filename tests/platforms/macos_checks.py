"""Tests that look into the stand-in for macOS, and so run only under it."""

import errno
import os
import resource
import stat
import subprocess
import sys

import like_macos
import pytest

from txrocket import Message, blocking
from txrocket.runtime.disk import OsDisk
from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.state_file import replace_files


@pytest.fixture
def fully_synced(monkeypatch):
    """For each F_FULLFSYNC, whether it was of a folder."""
    kinds = []
    monkeypatch.setattr(
        like_macos, "full_sync", lambda each: kinds.append(stat.S_ISDIR(os.fstat(each).st_mode))
    )
    return kinds


def failing_with(number):
    def fail(_):
        raise OSError(number, os.strerror(number))

    return fail


def test_files_and_folders_are_fully_synced(tmp_path, fully_synced):
    replace_files(OsDisk(), [tmp_path / "file"], b"x")
    assert fully_synced == [False, True]


def test_a_consumers_file_of_offsets_is_fully_synced(tmp_path, producer, fully_synced):
    producer.send(Message("Orders", "x"))
    options = {"broadcast": True, "offsets_file": tmp_path / "offsets", "start_from": "first"}
    with blocking.PullConsumer(None, "readers", {"Orders": "*"}, **options) as consumer:
        assert consumer.poll()
    assert False in fully_synced


def test_a_volume_without_full_syncs_gets_plain_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(like_macos, "full_sync", failing_with(errno.ENOTSUP))
    monkeypatch.setattr(os, "fsync", (plain := []).append)
    replace_files(OsDisk(), [tmp_path / "file"], b"x")
    assert len(plain) == 2


def test_a_failure_of_the_drive_is_not_hidden(tmp_path, monkeypatch):
    monkeypatch.setattr(like_macos, "full_sync", failing_with(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        replace_files(OsDisk(), [tmp_path / "file"], b"x")


def test_the_limit_on_files_rises_though_unlimited_is_refused():
    SYSTEM.raise_open_file_limit()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert soft == min(like_macos.OPEN_MAX, hard)


def test_the_global_reactor_is_not_select():
    program = "from txrocket.runtime.platforms import SYSTEM; print(SYSTEM.global_reactor())"
    assert b"PollReactor" in subprocess.check_output([sys.executable, "-c", program])
