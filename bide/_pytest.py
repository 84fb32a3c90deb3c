"""The pytest plugin. It is loaded into every pytest session, so it imports nothing until it is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from bide.testing import Harness

# Whether pytest-django manages a test database here.
_HAS_SETTINGS = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def _bide_database() -> Iterator[None]:
    """A throwaway PostgreSQL, so that no test can reach the database of `bide up` or of DATABASE_URL."""
    import dj_database_url
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connections

    import bide
    from bide._local.services import temporary_postgres

    with temporary_postgres(fsync="off") as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATABASE_URL", server.url)
        patch.setenv("SECRET_KEY", "only-for-tests")
        bide._set_up()
        # A module of the user's may have set Django up already, with another database.
        connections["default"].close()
        del connections["default"]
        settings.DATABASES["default"].update(dj_database_url.parse(server.url))
        call_command("migrate", verbosity=0, skip_checks=True)
        yield
        connections.close_all()


@pytest.fixture
def _bide_in_use() -> None:
    """A marker that tells this plugin's `flows` from another fixture of that name."""


@pytest.fixture
def flows(request: pytest.FixtureRequest, _bide_in_use: None) -> Iterator["Harness"]:
    """Runs flows with no Redis or worker, on a clock that the test moves."""
    from django.db import transaction

    from bide.testing import Harness

    if request.config.stash.get(_HAS_SETTINGS, False):
        request.getfixturevalue("db")
        with Harness() as harness:
            yield harness
        return
    request.getfixturevalue("_bide_database")
    with transaction.atomic(), Harness() as harness:
        yield harness
        transaction.set_rollback(True)


def pytest_sessionstart(session: pytest.Session) -> None:
    """Note whether pytest-django has settings, before `_bide_database` sets Django up itself."""
    if session.config.pluginmanager.hasplugin("django"):
        from pytest_django.lazy_django import django_settings_is_configured

        session.config.stash[_HAS_SETTINGS] = django_settings_is_configured()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """pytest-django makes its test database only if, at this point, some test asks for one."""
    for item in items if config.stash.get(_HAS_SETTINGS, False) else ():
        if "_bide_in_use" in getattr(item, "fixturenames", ()) and not item.get_closest_marker("django_db"):
            item.add_marker(pytest.mark.django_db)
