"""The `--servers` option, the shared cluster and JVMs, and server logs in failure reports."""

import functools
import os
from collections.abc import Callable, Generator, Iterator

import pytest

from interop.harness import maven, shared_conf
from interop.harness.clients import Clients, unique_name
from interop.harness.driver import CLIENT_VERSIONS, TOOLS_VERSION, Driver, JavaObject
from interop.harness.kinds import Apache, Kind, Txrocket
from interop.harness.lab import Lab
from interop.harness.servers import Broker, NameServer

KINDS: dict[str, Kind] = {
    "txrocket": Txrocket(),
    "apache": Apache(),
    "apache-5": Apache(version="5.3.3"),
}
MISSING_TOOLS = ", ".join(maven.missing_tools())
MISSING_TOOLS_NOTICE = f"the interop tests need a JDK and Maven; not found: {MISSING_TOOLS}"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--servers",
        choices=list(KINDS),
        default="txrocket",
        help="whose name server and broker the interop tests run against",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "txrocket_only(reason): skipped against Apache's servers")
    config.addinivalue_line("markers", "without_java: needs neither a JDK nor Maven")


def pytest_runtest_setup(item: pytest.Item) -> None:
    mark = item.get_closest_marker("txrocket_only")
    if mark and item.config.getoption("servers") != "txrocket":
        pytest.skip(*mark.args)


def pytest_itemcollected(item: pytest.Item) -> None:
    if MISSING_TOOLS and not (os.environ.get("CI") or item.get_closest_marker("without_java")):
        item.add_marker(pytest.mark.skip(reason=MISSING_TOOLS_NOTICE))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        labs = [value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Lab)]
        for process in (process for lab in labs for process in lab.processes):
            if tail := process.log_tail():
                report.sections.append((f"Log of {process.name}", tail))
    return report


@pytest.fixture(scope="session", autouse=True)
def _java_is_built() -> None:
    if MISSING_TOOLS:
        pytest.fail(MISSING_TOOLS_NOTICE, pytrace=False)
    maven.build()


@pytest.fixture(autouse=True)
def _shared_servers_log_no_fault(shared_lab: Lab) -> Iterator[None]:
    yield
    shared_lab.check_logs()


@pytest.fixture(scope="session")
def kind(pytestconfig: pytest.Config) -> Kind:
    """The make of server under test."""
    return KINDS[pytestconfig.getoption("servers")]


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    with Lab(tmp_path_factory.mktemp("shared")) as lab:
        yield lab


@pytest.fixture
def lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    """For a test that needs servers of its own."""
    with Lab(tmp_path_factory.mktemp("own")) as lab:
        yield lab


@pytest.fixture(scope="session")
def namesrv(shared_lab: Lab, kind: Kind) -> NameServer:
    return shared_lab.namesrv(kind)


@pytest.fixture(scope="session")
def broker(shared_lab: Lab, kind: Kind, namesrv: NameServer) -> Broker:
    return shared_lab.broker(kind, namesrv, **shared_conf.BROKER)


@pytest.fixture(scope="session")
def driver_of(shared_lab: Lab) -> Callable[[str], Driver]:
    """The one JVM of a client version, started on first use."""
    return functools.cache(shared_lab.driver)


@pytest.fixture(params=CLIENT_VERSIONS)
def driver(request: pytest.FixtureRequest, driver_of: Callable[[str], Driver]) -> Driver:
    """Runs the test once for each client version."""
    return driver_of(request.param)


@pytest.fixture
def java(driver: Driver, namesrv: NameServer, broker: Broker) -> Iterator[Clients]:
    """Opens clients of the shared cluster, and runs the test once for each client version."""
    with Clients(driver, namesrv.address) as clients:
        yield clients


@pytest.fixture(scope="session")
def tools(driver_of: Callable[[str], Driver]) -> Driver:
    """The JVM that has the admin tools."""
    return driver_of(TOOLS_VERSION)


@pytest.fixture(scope="session")
def admin(tools: Driver, namesrv: NameServer, broker: Broker) -> Iterator[JavaObject]:
    """Apache's `DefaultMQAdminExt`, on the shared cluster."""
    with Clients(tools, namesrv.address) as clients:
        yield clients.admin()


@pytest.fixture
def topic(broker: Broker) -> str:
    """A new topic with four queues on the shared broker."""
    name = unique_name("topic")
    broker.create_topic(name)
    return name


@pytest.fixture
def queue(broker: Broker, topic: str) -> dict[str, object]:
    """The first queue of `topic`."""
    return broker.queue(topic)


@pytest.fixture
def group() -> str:
    return unique_name("group")
