"""To see one at work: python -m tests.simulation failovers --replay SEED"""

import pytest

from tests.simulation.failovers import run_failovers
from tests.simulation.model import Broken
from txrocket.broker.replication.elected.candidate import Candidate
from txrocket.broker.replication.elected.quorum import Quorum
from txrocket.store.commit_point import NO_LIMIT


@pytest.mark.parametrize("seed", range(200))
def test_a_replica_set_keeps_its_promise(seed):
    run_failovers(seed)


def commit_with_the_fastest(quorum):
    quorum._point.agree(max([r.confirmed_end for r in quorum._counted], default=NO_LIMIT))


def count_only_those_that_keep_up(quorum):
    return [m for m, r in quorum.replicas.items() if m in quorum.value.in_sync and r.keeps_up]


@pytest.mark.parametrize(
    ("owner", "names", "broken"),
    [
        (Quorum, ["_commit"], commit_with_the_fastest),
        (Quorum, ["_counted_ids"], count_only_those_that_keep_up),
        (Candidate, ["_handicap", "_objection"], lambda *_: None),
    ],
    ids=["one copy commits", "a member is dropped before the swap", "anyone may stand"],
)
def test_the_model_notices_a_broken_rule(monkeypatch, log, owner, names, broken):
    def run_until_a_loss():
        for seed in range(200):
            try:
                run_failovers(seed)
            except Broken as complaint:
                if "lost" in str(complaint) or ", then " in str(complaint):
                    raise

    for name in names:
        monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Broken):
        run_until_a_loss()
    log.take_failures()
