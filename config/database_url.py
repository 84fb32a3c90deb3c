"""Reading DATABASE_URL, which may name several hosts as libpq's own URLs do."""

import re
from typing import Any

import dj_database_url
import psycopg
from django.core.exceptions import ImproperlyConfigured
from psycopg.conninfo import conninfo_to_dict

_SEVERAL_HOSTS = re.compile(r"(?P<start>\w+://(?:[^/?#]*@)?)(?P<hosts>[^@/?#]*,[^@/?#]*)(?P<end>[/?#].*)?")
# No tcp_user_timeout: it would also cut a COPY that the server is slow to read.
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}


def parse(url: str) -> dict[str, Any]:
    """An entry of Django's DATABASES. The URL's own options win over the defaults."""
    try:
        database = _with_hosts(url)
    except (ValueError, psycopg.ProgrammingError):
        database = {}
    if database.get("ENGINE") != "django.db.backends.postgresql":
        raise ImproperlyConfigured("DATABASE_URL must look like postgres://user:password@host:5432/name.")
    options = database.get("OPTIONS", {})
    several = "," in (database["HOST"] or str(options.get("host", "")))
    primary = {"target_session_attrs": "read-write"} if several else {}
    return database | {"OPTIONS": _DEFAULTS | primary | options}


def _with_hosts(url: str) -> dict[str, Any]:
    if not (several := _SEVERAL_HOSTS.fullmatch(url)):
        return dict(dj_database_url.parse(url))
    hosts = conninfo_to_dict(f"postgres://{several['hosts']}")
    if not re.fullmatch(r"[\d,]*", ports := str(hosts.get("port", ""))):
        raise ValueError("a port is not a number")
    rest = dj_database_url.parse(f"{several['start']}host{several['end'] or ''}")
    return {**rest, "HOST": hosts["host"], "PORT": ports}
