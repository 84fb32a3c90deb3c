import pytest

from engagement.models import Endpoint
from tests.support.api import person
from tests.support.receiver import Receiver
from tests.support.slack import Slack
from tests.support.smtp import MailServer


@pytest.fixture
def smtp(settings):
    with MailServer() as server:
        for name, value in server.settings.items():
            setattr(settings, name, value)
        yield server


@pytest.fixture
def receiver(settings):
    with Receiver() as server:
        settings.BIDE_ALLOW_HOSTS = [server.host]
        yield server


@pytest.fixture
def endpoint(db, receiver):
    return Endpoint.objects.create(name="erp", url=f"{receiver.url}/hook")


@pytest.fixture
def slack(settings):
    with Slack() as server:
        for name, value in server.settings.items():
            setattr(settings, name, value)
        yield server


@pytest.fixture
def olga(db, client):
    client.force_login(person("olga", role="admin"))
    return client
