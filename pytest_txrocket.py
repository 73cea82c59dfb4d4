"""The `rocketmq` fixture. This lies outside the package so that a run without it imports none."""

# Every pytest run imports this, so it must load on any system and with an old pytest too.
from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from txrocket.testing import Cluster

_clusters: dict[str, Cluster] = {}  # by the id of the test that is using each


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "rocketmq(brokers=1, settings=None): the cluster that the fixture starts"
    )


@pytest.fixture
def rocketmq(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """A new, empty RocketMQ cluster. NAMESRV_ADDR names it for as long as the test runs."""
    from txrocket.testing import Cluster

    mark = request.node.get_closest_marker("rocketmq")
    cluster = Cluster(*mark.args, **mark.kwargs) if mark else Cluster()
    with cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAMESRV_ADDR", cluster.namesrv)
        _clusters[request.node.nodeid] = cluster
        yield cluster
        del _clusters[request.node.nodeid]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, object, None]:
    report = (yield).get_result()  # type: ignore[attr-defined]
    cluster = _clusters.get(item.nodeid)
    if report.failed and cluster and cluster._running:
        report.sections.append(("RocketMQ", cluster.report()))
