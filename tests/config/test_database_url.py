import pytest
from django.core.exceptions import ImproperlyConfigured

from config.database_url import parse


@pytest.mark.parametrize(
    ("hosts", "host", "port"),
    [
        ("a:5432,b:5433", "a,b", "5432,5433"),
        ("a,b:5433", "a,b", ",5433"),
        ("[::1]:5432,[::2]:5433", "::1,::2", "5432,5433"),
        ("%2Frun%2Fpostgresql:1,b:2", "/run/postgresql,b", "1,2"),
    ],
)
def test_several_hosts_lead_to_the_one_that_takes_writes(hosts, host, port):
    database = parse(f"postgres://ann:a,b%40c@{hosts}/bide?sslmode=require")
    assert [database[name] for name in ("USER", "PASSWORD", "HOST", "PORT", "NAME")] == (
        ["ann", "a,b@c", host, port, "bide"]
    )
    assert {"sslmode": "require", "target_session_attrs": "read-write"}.items() <= database["OPTIONS"].items()


def test_a_comma_in_a_password_names_no_second_host():
    database = parse("postgres://ann:a,b@db:5432/bide")
    assert (database["PASSWORD"], database["HOST"], database["PORT"]) == ("a,b", "db", 5432)
    assert "target_session_attrs" not in database["OPTIONS"]


def test_the_urls_own_options_win():
    options = parse("postgres://a,b/bide?target_session_attrs=primary&keepalives_idle=60")["OPTIONS"]
    assert (options["target_session_attrs"], options["keepalives_idle"]) == ("primary", 60)


@pytest.mark.parametrize(
    "url", ["postgres://u:secret@a:x,b:2/d", "postgres://u:secret@[a,b/d", "mysql://a,b/d"]
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(ImproperlyConfigured, match=r"^DATABASE_URL must look like \S+$"):
        parse(url)
