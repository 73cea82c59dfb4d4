"""Stores that are kept as archives in tests/store/data."""

import tarfile
from pathlib import Path

from tests.support.broker import ROOT
from tests.support.disk import SimulatedDisk
from txrocket.runtime.disk import make_folders

DATA = Path(__file__).parents[1] / "store" / "data"


def files_of(name):
    with tarfile.open(DATA / f"{name}.tar.gz") as archive:
        members = [member for member in archive if member.isfile()]
        return {ROOT.parent / member.name: archive.extractfile(member).read() for member in members}


def disk_of(name, without=()):
    disk = SimulatedDisk()
    for path, content in files_of(name).items():
        if not any(path.is_relative_to(ROOT / lost) for lost in without):
            make_folders(disk, path.parent)
            disk.open(path, create=True).write(0, content)
    return disk
