import pytest

from tests.simulation.history import run_history
from tests.simulation.model import Broken
from tests.simulation.role_changes import run_role_changes
from tests.simulation.truncations import run_truncation
from tests.support import disk
from txrocket._errors import StartError
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.notes import Wording
from txrocket.broker.scheduling.snapshots import Snapshots

# Those that reach what few others do: a torn checkpoint, a deletion that cannot be saved.
RARE_SEEDS = (1030, 1995, 4191, 5536, 9781)


@pytest.mark.parametrize("seed", range(300))
def test_no_promise_is_broken(seed):
    """To see one at work: python -m tests.simulation --replay SEED"""
    run_history(seed)


@pytest.mark.parametrize("seed", RARE_SEEDS)
def test_no_promise_is_broken_in_a_rare_history(seed):
    run_history(seed, may_pop=False)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (Wording, "finished", lambda *_: (), "come again"),
        (Ledger, "floor", property(lambda ledger: ledger.cursor), "neither acknowledged"),
    ],
    ids=["acks are not noted", "the offset passes those in flight"],
)
def test_the_model_notices_a_fault_in_pop(monkeypatch, log, owner, name, broken, complaint):
    def run_many():
        for seed in range(1, 600, 2):
            run_history(seed)

    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Broken, match=complaint):
        run_many()
    log.take_failures()


@pytest.mark.parametrize(
    "is_skipped",
    [
        lambda path: path.parent.name == "commitlog",
        lambda path: path.name == "commitlog",
        lambda path: "consumequeue" in path.parts and path.name.startswith("000"),
        lambda path: path.parent.name == "index",
        lambda path: path.name == "config",
    ],
    ids=["log files", "log folder", "queue files", "index files", "config folder"],
)
def test_the_model_notices_when_a_sync_is_left_out(is_skipped, log):
    def run_many():
        for seed in range(300):
            run_history(seed, ignores_sync=is_skipped)

    with pytest.raises((Broken, StartError)):
        run_many()
    log.take_failures()


def test_the_model_notices_when_the_one_sync_of_many_queues_is_left_out(monkeypatch, log):
    def run_many():
        for seed in range(300):
            run_history(seed)

    monkeypatch.setattr(disk._Tree, "sync", lambda _: None)
    with pytest.raises(Broken):
        run_many()
    log.take_failures()


@pytest.mark.parametrize("seed", range(40))
def test_what_waits_is_delivered_once_however_often_the_roles_change(seed):
    """python -m tests.simulation roles --replay SEED"""
    run_role_changes(seed)


def test_the_model_notices_a_snapshot_that_outlives_a_cut(monkeypatch):
    def run_many():
        for seed in range(40):
            run_role_changes(seed)

    monkeypatch.setattr(Snapshots, "fit_to_log", lambda _: None)
    with pytest.raises(Broken):
        run_many()


@pytest.mark.parametrize("seed", range(60))
def test_a_store_that_is_cut_back_equals_one_rebuilt_from_its_log(seed):
    """python -m tests.simulation truncations --replay SEED"""
    run_truncation(seed)


@pytest.mark.parametrize("folder", ["commitlog", "consumequeue", "index"])
def test_a_cut_without_its_syncs_is_noticed(folder, log):
    def run_many():
        for seed in range(300):
            run_truncation(seed, ignores_sync=lambda path: folder in path.parts)

    with pytest.raises((Broken, StartError)):
        run_many()
    log.take_failures()
