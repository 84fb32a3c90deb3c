from django.core.management import call_command

import bide
from bide import _names


def test_no_migration_is_missing(db):
    call_command("makemigrations", check=True, dry_run=True)  # exits if one is
    call_command("check", fail_level="WARNING")


def test_type_checkers_see_the_names_that_are_exported():
    declared = {name: value for name, value in vars(_names).items() if not name.startswith("_")}
    assert declared == {name: getattr(bide, name) for name in bide.__all__}
