"""The harness outside a test's transaction, for tests whose other connections must see its rows."""

import pytest

from bide.testing import Harness


@pytest.fixture
def committing_flows(transactional_db):
    """Assign it to `flows` in a test module."""
    with Harness() as harness:
        yield harness
