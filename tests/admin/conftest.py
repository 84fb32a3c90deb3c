import pytest
from django.test import Client

from tests.support.api import person


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


@pytest.fixture
def root(db):
    return signed_in(person("root", superuser=True))


@pytest.fixture
def colleague(db):
    return signed_in(person("colleague", superuser=True))
