import pytest

from tests.support.grpc import GrpcRig


@pytest.fixture
def rig():
    return GrpcRig()


@pytest.fixture
def sdk(rig):
    return rig.sdk
