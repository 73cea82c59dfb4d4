"""A small shop for the tools of RocketMQ 5 to look at, and a JVM for each version of them."""

import functools

import pytest

from interop.harness.clients import Clients
from interop.harness.kinds import Apache
from interop.harness.lab import Lab
from interop.harness.shop import open_shop


@pytest.fixture(scope="package")
def shop(kind, driver_of, tmp_path_factory):
    if isinstance(kind, Apache) and not kind.is_5:
        pytest.skip("these are tried on Apache 5")
    with Lab(tmp_path_factory.mktemp("tools-5")) as lab:
        namesrv = lab.namesrv(kind)
        broker = lab.broker(kind, namesrv, traceTopicEnable=True)
        tools = functools.cache(lambda version: lab.driver(f"tools-{version}"))
        creation = "updateSubGroup", "-g", "audit", "-b", broker.address, "-n", namesrv.address
        assert "success" in tools("5.3.3").open("Mqadmin").run(creation)
        shop = open_shop(lab, broker, driver_of("5.3.3"))
        shop.tools = tools
        yield shop


@pytest.fixture(scope="package")
def library(shop):
    """`DefaultMQAdminExt` 5.3.3."""
    with Clients(shop.tools("5.3.3"), shop.names["namesrv"]) as java:
        yield java.admin()
