"""Marks that narrow which clients a test runs with."""

import pytest

from interop.harness.driver import TOOLS_VERSION


def clients(*versions: str) -> pytest.MarkDecorator:
    """Run a test that uses `java` or `driver` with these client versions only."""
    return pytest.mark.parametrize("driver", versions, indirect=True)


# For slow scenarios in which the client's version plays no part.
one_client = clients(TOOLS_VERSION)
