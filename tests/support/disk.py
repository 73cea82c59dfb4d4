"""A disk in memory that knows what is synced, and so what a power cut may take."""

import errno
import itertools
import os
import weakref
from pathlib import Path

from zope.interface import implementer

from txrocket.runtime.disk import DiskUsage, IDisk, IFile, ITree, make_folders

SECTOR = 512
_births = itertools.count(10**12)  # all of one length, so that a seed always writes as many bytes


def os_error(number):
    return OSError(number, os.strerror(number))


def _apply(content, change):
    position, data = change
    if data is None:  # a resize
        del content[position:]
    content.extend(bytes(max(position - len(content), 0)))
    if data is not None:
        content[position : position + len(data)] = data


class _Inode:
    def __init__(self, content=b"", birth=None):
        self.content = bytearray(content)  # as the page cache has it
        self.durable = bytearray(content)
        self.unsynced = []
        self.birth = birth or next(_births)
        self.lock_holder = lambda: None

    def sync(self):
        for change in self.unsynced:
            _apply(self.durable, change)
        self.unsynced = []

    def fail_sync(self):
        """As Linux does: the pages are called clean, and a second sync succeeds."""
        self.unsynced = [change for change in self.unsynced if change[1] is None]

    def after_kill(self):
        copy = _Inode(self.content, self.birth)
        copy.durable, copy.unsynced = bytearray(self.durable), self.unsynced[:]
        return copy

    def after_power_cut(self, random):
        """Each sector, and the size, is as it was at some moment since the last sync."""
        versions = [bytes(self.durable)]
        for change in self.unsynced:
            _apply(content := bytearray(versions[-1]), change)
            versions.append(bytes(content))
        if len(versions) == 1 or random.random() < 0.3:
            return _Inode(random.choice(versions), self.birth)
        size = len(random.choice(versions))
        sectors = (
            random.choice((versions[-1], random.choice(versions)))[at : at + SECTOR]
            for at in range(0, size, SECTOR)
        )
        content = b"".join(sector.ljust(SECTOR, b"\0") for sector in sectors)
        return _Inode(content[:size], self.birth)


class _Folder:
    def __init__(self):
        self.entries = {}
        self.durable = {}
        self.unsynced = []  # each is one atomic change: names, and their nodes or None

    def change(self, change):
        self.unsynced.append(change)
        self.entries = _changed(self.entries, [change])

    def sync(self):
        self.durable, self.unsynced = dict(self.entries), []

    def fail_sync(self):
        pass

    def walk(self, path):
        yield path, self
        for name, node in self.entries.items():
            yield from (
                node.walk(path / name) if isinstance(node, _Folder) else [(path / name, node)]
            )

    def after_kill(self):
        copies = {}

        def copied(entries):
            for node in filter(None, entries.values()):
                if node not in copies:
                    copies[node] = node.after_kill()
            return {name: node and copies[node] for name, node in entries.items()}

        copy = _Folder()
        copy.entries, copy.durable = copied(self.entries), copied(self.durable)
        copy.unsynced = [copied(change) for change in self.unsynced]
        return copy

    def after_power_cut(self, random):
        kept = _changed(self.durable, [c for c in self.unsynced if random.random() < 0.5])
        copy = _Folder()
        copy.entries = {name: node.after_power_cut(random) for name, node in kept.items()}
        copy.durable = dict(copy.entries)
        return copy


def _changed(entries, changes):
    entries = dict(entries)
    for change in changes:
        entries.update(change)
    return {name: node for name, node in entries.items() if node}


@implementer(IFile)
class _File:
    def __init__(self, disk, path, inode):
        self._disk, self._path, self._inode = disk, path, inode

    def read(self, position, size):
        return bytes(self._inode.content[position : position + size])

    def read_cached(self, position, size):
        data = self.read(position, size)
        return data if len(data) == size and not self._disk.is_cold else None

    def _change(self, position, data):
        _apply(self._inode.content, (position, data))
        self._inode.unsynced.append((position, data))

    def write(self, position, data):
        try:
            self._disk.before("write", self._path)
        except OSError:
            self._change(position, bytes(data[: len(data) * 2 // 3]))
            raise
        # Page by page, so that a kill can fall in between.
        for start in range(0, len(data), 4096):
            if start:
                self._disk.before("page", self._path)
            self._change(position + start, bytes(data[start : start + 4096]))

    def resize(self, size):
        if size != len(self._inode.content):
            self._disk.before("resize", self._path)
            self._change(size, None)

    def sync(self):
        inode = self._inode
        try:
            self._disk.before("sync", self._path)
        except OSError:
            inode.fail_sync()
            raise
        if not self._disk.ignores_sync(self._path):
            inode.sync()

    def birth(self):
        return str(self._inode.birth)

    def lock(self):
        if self._inode.lock_holder() is not None:
            return False
        self._inode.lock_holder = weakref.ref(self)
        return True


@implementer(ITree)
class _Tree:
    """It syncs only what lies below it. The real one syncs more, which nothing may rely on."""

    def __init__(self, disk, path, folder):
        self._disk, self._path, self._folder = disk, path, folder

    def write(self, parts, file_bytes):
        for name, position, data in parts:
            for above in reversed(Path(name).parents):
                self._disk.make_folder(self._path / above)
            file = self._disk.open(self._path / name, create=True)
            file.resize(file_bytes)
            file.write(position, data)
        return True

    def sync(self):
        nodes = list(self._folder.walk(self._path))
        try:
            self._disk.before("sync_tree", self._path)
        except OSError:
            for _, node in nodes:
                node.fail_sync()
            raise
        for path, node in nodes:
            if not self._disk.ignores_sync(path):
                node.sync()


@implementer(IDisk)
class SimulatedDisk:
    def __init__(self, root=None):
        self._root = root or _Folder()
        self.before = lambda operation, path: None  # sees each change coming, and may raise
        self.ignores_sync = lambda path: False
        self.is_cold = False
        self.has_trees = True
        self.open_files = weakref.WeakSet()
        self.max_open_files = None
        self.disk_usage = DiskUsage(used_bytes=10**9, free_bytes=10**11)

    def after_kill(self):
        return SimulatedDisk(self._root.after_kill())

    def after_power_cut(self, random):
        return SimulatedDisk(self._root.after_power_cut(random))

    def backup(self):
        """As `cp -a` makes one. A snapshot of the volume is `after_kill`."""
        copy = self.after_kill()
        for _, node in copy._root.walk(Path("/")):
            node.sync()
            node.birth = next(_births)
        return copy

    def fail(self, operation, under, number=errno.EIO):
        """Fail that operation on paths that contain `under`, until `mend`."""

        def before(coming, path):
            if coming == operation and under in str(path):
                raise os_error(number)

        self.before = before

    def mend(self):
        self.before = lambda operation, path: None

    def read_all(self, path):
        return bytes(self._find(Path(path)).content)

    def overwrite(self, path, position, data):
        """Damage, which needs no sync to last."""
        inode = self._find(Path(path))
        for content in (inode.content, inode.durable):
            _apply(content, (position, data))

    def _find(self, path):
        node = self._root
        for name in path.parts[1:]:
            node = node.entries.get(name) if isinstance(node, _Folder) else None
        return node

    def _parent(self, path):
        if not isinstance(parent := self._find(path.parent), _Folder):
            raise os_error(errno.ENOENT)
        return parent

    def open(self, path, create=False):
        if self.max_open_files and len(self.open_files) >= self.max_open_files:
            raise os_error(errno.EMFILE)
        if self._find(path) is None:
            if not create:
                raise os_error(errno.ENOENT)
            self.before("create", path)
            self._parent(path).change({path.name: _Inode()})
        self.open_files.add(file := _File(self, path, self._find(path)))
        return file

    def open_tree(self, folder):
        make_folders(self, folder)
        return _Tree(self, folder, self._find(folder)) if self.has_trees else None

    def read_parts(self, folder, parts):
        nodes = [self._find(folder / name) or _Inode() for name, _, _ in parts]
        return [
            (len(node.content), bytes(node.content[position : position + size]))
            for node, (_, position, size) in zip(nodes, parts, strict=True)
        ]

    def size(self, path):
        node = self._find(path)
        return len(node.content) if isinstance(node, _Inode) else None

    def names(self, folder):
        node = self._find(folder)
        return sorted(node.entries) if isinstance(node, _Folder) else []

    def make_folder(self, path):
        if self._find(path) is None:
            parent = self._parent(path)
            self.before("create", path)
            parent.change({path.name: _Folder()})

    def sync_folder(self, path):
        if (folder := self._find(path)) is None:
            raise os_error(errno.ENOENT)
        self.before("sync_folder", path)
        if not self.ignores_sync(path):
            folder.sync()

    def rename(self, source, target):
        self.before("rename", target)
        node = self._find(source)
        if source.parent == target.parent:
            self._parent(source).change({source.name: None, target.name: node})
        else:  # a power cut may keep either half
            self._parent(target).change({target.name: node})
            self._parent(source).change({source.name: None})

    def remove(self, path):
        if self._find(path) is not None:
            for name in self.names(path):
                self.remove(path / name)
            self.before("remove", path)
            self._parent(path).change({path.name: None})

    def usage(self, path):
        return self.disk_usage
