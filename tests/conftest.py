import gc
import os
import tempfile
from pathlib import Path

import pytest
from django.conf import settings
from hypothesis import settings as hypothesis

from bide._local.services import Postgres, Redis
from recovery.base.redis_client import redis_state
from recovery.control.schedules.declarations import DECLARED
from recovery.deadlines import broker
from recovery.runs import definitions
from tests.support.api import Api
from tests.support.browser import launch_chromium
from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.openapi import CheckedClient
from tests.support.template import create_migrated

hypothesis.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.load_profile("seeded")

# Playwright keeps an event loop in the test's thread, which Django would take for async code.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"


def pytest_configure(config):
    meaning = "takes over 4 s, or starts workers, a browser or a further program. `make test-slow` runs it."
    config.addinivalue_line("markers", f"slow: {meaning}")
    config.addinivalue_line(
        "markers", "smoke: `make test` runs it, although it starts a worker or a browser."
    )


def pytest_itemcollected(item):
    if {"cluster", "chromium"} & set(item.fixturenames) and not item.get_closest_marker("smoke"):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest tests bring their own database, so pytest-django would leave them to run last, alone."""
    items.sort(key=lambda item: item.path.name not in ("test_short.py", "test_up.py"))


def pytest_collection_finish():
    gc.freeze()  # or every collection would walk all that the test modules imported
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def services():
    with tempfile.TemporaryDirectory(prefix="bide-test-") as name:
        Path(name).chmod(0o711)
        yield Path(name).resolve()


@pytest.fixture(scope="session")
def postgres(services):
    port, password = settings.SERVICES["postgres_port"], settings.SERVICES["password"]
    for_speed = dict.fromkeys(["fsync", "full_page_writes", "jit", "autovacuum"], "off")
    server = Postgres(services, services / "data", port, password, for_speed)
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def redis_server(services):
    server = Redis(services, settings.SERVICES["redis_port"], settings.SERVICES["password"])
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres, redis_server):
    create_migrated(postgres, f"test_{settings.DATABASES['default']['NAME']}")


@pytest.fixture(scope="session")
def django_db_keepdb():
    """Django finds the test database made already. It goes with its server."""
    return True


@pytest.fixture(autouse=True)
def _forget_what_a_test_defined():
    registries = [
        definitions.FLOWS,
        definitions.EFFECT_STEPS,
        definitions.STEPS,
        DECLARED,
    ]
    before = [dict(registry) for registry in registries]
    DECLARED.clear()  # the demo's
    redis_state.unavailable_until = 0
    broker._window_counter.cache_clear()
    yield
    for registry, contents in zip(registries, before, strict=True):
        registry.clear()
        registry.update(contents)


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    """What flows did, whichever process ran them."""
    (tmp_path / "ledger").mkdir()
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    return Ledger()


@pytest.fixture
def cluster(transactional_db, postgres, redis_server, ledger, tmp_path):
    """Starts real workers and web processes on the test's database."""
    with Cluster(postgres, redis_server, tmp_path) as running:
        yield running


@pytest.fixture
def client():
    """pytest-django's, but it checks the API's replies against the OpenAPI document."""
    return CheckedClient()


@pytest.fixture
def api(db):
    """`api("ann", role="member", groups=["finance"])` is a client with that person's key."""
    return Api.of


@pytest.fixture(scope="module")
def chromium():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    with chromium.new_context() as context:
        yield context.new_page()
