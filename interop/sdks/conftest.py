"""The SDKs' processes, and the cluster that most scenarios share."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from interop.harness import npm
from interop.harness.kinds import Apache, Kind
from interop.harness.lab import Lab
from interop.sdks.clients import Sdk
from interop.sdks.cluster import QUICK_CHECKS, Cluster, start_cluster
from interop.sdks.drivers import LANGUAGES, SdkDriver


@pytest.fixture(scope="package")
def sdk_lab(kind: Kind, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    if isinstance(kind, Apache) and not kind.is_5:
        pytest.skip("Apache 4.x has no gRPC")
    if missing := npm.missing_tools():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"the SDK tests need Node.js; not found: {', '.join(missing)}")
    with Lab(tmp_path_factory.mktemp("sdks")) as lab:
        yield lab


@pytest.fixture(autouse=True)
def _no_fault_is_logged(sdk_lab: Lab) -> Iterator[None]:
    yield
    sdk_lab.check_logs()


@pytest.fixture(scope="package")
def drivers(sdk_lab: Lab) -> dict[str, SdkDriver]:
    return {
        language: sdk_lab.start(f"sdk-{language}", functools.partial(SdkDriver, language))
        for language in LANGUAGES
    }


@pytest.fixture(scope="package")
def cluster(sdk_lab: Lab, kind: Kind) -> Cluster:
    return start_cluster(sdk_lab, kind, **QUICK_CHECKS)


@pytest.fixture
def sdks_of(lab: Lab, drivers: dict[str, SdkDriver]) -> Iterator[Callable[[Cluster], list[Sdk]]]:
    """Gives the three SDKs for a cluster that ends with the test."""
    # Node's process dies if a server goes just as a client shuts down, so it is not shared.
    own = {**drivers, "node": lab.start("sdk-node", functools.partial(SdkDriver, "node"))}
    with ExitStack() as opened:
        yield lambda cluster: [opened.enter_context(Sdk(each, cluster)) for each in own.values()]


@pytest.fixture
def sdks(drivers: dict[str, SdkDriver], cluster: Cluster) -> Iterator[list[Sdk]]:
    """All three, for a scenario that mostly waits and so runs them side by side."""
    with ExitStack() as opened:
        yield [opened.enter_context(Sdk(each, cluster)) for each in drivers.values()]


@pytest.fixture(params=LANGUAGES)
def sdk(
    request: pytest.FixtureRequest, drivers: dict[str, SdkDriver], cluster: Cluster
) -> Iterator[Sdk]:
    """Runs the test once for each SDK."""
    with Sdk(drivers[request.param], cluster) as opened:
        yield opened
