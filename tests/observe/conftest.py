import pytest

from tests.support.api import person


@pytest.fixture
def root(client, db):
    client.force_login(person("root", superuser=True))
    return client
