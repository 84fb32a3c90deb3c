from django.db import connection

from recovery.base import sql_functions


def versions():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT DISTINCT right(proname, 8) FROM pg_proc WHERE proname ~ '^bide_.*_[0-9a-f]{8}$'"
        )
        return {version for (version,) in cursor}


def test_migrate_keeps_the_functions_of_the_previous_release_only(db, monkeypatch):
    def migrate(version):
        monkeypatch.setattr(sql_functions, "_version", lambda: version * 8)
        monkeypatch.setattr(sql_functions, "full_name", lambda name: f"bide_{name}_{version * 8}")
        sql_functions.install()
        return "".join(sorted(one[0] for one in versions() if one == one[0] * 8))

    [current] = versions()
    assert migrate("a") == "a" and current in versions()
    assert migrate("b") == "ab" and current not in versions()
    assert migrate("b") == "ab"
    assert migrate("a") == "ab"  # a rollback
    assert migrate("c") == "ac"
