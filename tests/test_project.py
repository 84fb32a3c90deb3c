from django.core.management import call_command


def test_no_migration_is_missing(db):
    call_command("makemigrations", check=True, dry_run=True)  # exits if one is
    call_command("check", fail_level="WARNING")
