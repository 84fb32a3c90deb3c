import io

from django.core import checks
from django.core.management import call_command

import bide
from bide import _names


def test_no_migration_is_missing(db):
    call_command("makemigrations", dry_run=True, interactive=False, stdout=(printed := io.StringIO()))
    assert printed.getvalue() == "No changes detected\n"


def test_no_system_check_warns(db):
    assert [found for found in checks.run_checks() if found.is_serious(checks.WARNING)] == []


def test_type_checkers_see_the_names_that_are_exported():
    declared = {name: value for name, value in vars(_names).items() if name[0].isalpha()}
    assert declared == {name: getattr(bide, name) for name in bide.__all__}
