import pytest

from tests.simulation.history import run_history
from tests.simulation.model import Broken
from txrocket._errors import StartError

# Those that reach what few others do: a torn checkpoint, a deletion that cannot be saved.
RARE_SEEDS = (1995, 4191, 5536, 9781)


@pytest.mark.parametrize("seed", [*range(300), *RARE_SEEDS])
def test_no_promise_is_broken(seed):
    """To see one at work: python -m tests.simulation --replay SEED"""
    run_history(seed)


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
