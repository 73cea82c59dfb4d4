"""For whoever rearranges the stores of a replica set while none of its members runs."""

from pathlib import Path

from txrocket.broker.replication.elected.set_view import SetValue
from txrocket.broker.replication.membership import MEMBER_FILE, Member
from txrocket.broker.replication.role_file import ROLE_FILE
from txrocket.runtime.disk import IDisk
from txrocket.runtime.state_file import load_state, with_backup
from txrocket.store.config import StoreConfig
from txrocket.wire import fastjson


def _member(disk: IDisk, root: Path) -> Member:
    return load_state(disk, StoreConfig(root=root).state_folder / MEMBER_FILE, Member) or Member()


def is_last_master(disk: IDisk, root: Path, value: bytes) -> bool:
    """`value` is the elector's. That store is sure to have all that was acknowledged."""
    return _member(disk, root).member_id == fastjson.decode(value, SetValue).master


def forget_set(disk: IDisk, root: Path) -> None:
    """Make it a static master's store again, which may found another set."""
    if _member(disk, root).set_id:
        state = StoreConfig(root=root).state_folder
        for name in (ROLE_FILE, MEMBER_FILE):
            for path in with_backup(state / name):
                disk.remove(path)
        disk.sync_folder(state)
