import pytest

from interop.harness.kinds import Apache
from interop.python_client.conftest import (
    _no_error_is_logged,
    address,
    listen,
    producer,
    running,
)

__all__ = ["_no_error_is_logged", "address", "listen", "producer", "running"]


@pytest.fixture(autouse=True)
def _has_pop(kind):
    if isinstance(kind, Apache) and not kind.is_5:
        pytest.skip("Apache 4.x has no pop")
