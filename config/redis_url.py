"""Celery's broker settings, made from REDIS_URL and BIDE_REDIS_OPTIONS."""

import inspect
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import kombu
import redis

# Without these, a worker would wait for ever on a server that has vanished and left its connections open.
_DEFAULTS = {"socket_timeout": 10, "socket_connect_timeout": 5, "health_check_interval": 5}
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SHAPES = "redis://:password@host:6379/0, rediss://… for TLS, or sentinel://…;sentinel://…"


def broker_settings(url: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "broker_url": url,
        "broker_transport_options": {**_DEFAULTS, **options},
        # Left to itself, kombu accepts any certificate. The URL's own `ssl_` options replace this.
        "broker_use_ssl": url.startswith("rediss://") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
    }


def fault(url: str, options: Mapping[str, Any]) -> str:
    """Why these cannot work, or nothing. It never quotes the URL, which holds a password."""
    if not url.startswith(("redis://", "rediss://", "sentinel://")):
        return f"REDIS_URL must look like {_SHAPES}"
    try:
        tls = kombu.Connection(url, ssl=True).ssl
    except (KeyError, TypeError, ValueError):
        return (
            "REDIS_URL cannot be read. Percent-encode its password, give a number as its port, and put only "
            "`ssl_` options after its `?`. ssl_cert_reqs is `required`, `optional` or `none`."
        )
    for name, value in tls.items() if isinstance(tls, dict) else ():
        if name not in inspect.signature(redis.SSLConnection).parameters:
            return f"REDIS_URL has the option {name}, which redis-py does not know."
        if name in _FILES and not Path(value).is_file():
            return f"The file {value}, which is REDIS_URL's {name}, does not exist."
    for name in _DEFAULTS:
        if not isinstance(options.get(name), int | float | None):
            return f"In BIDE_REDIS_OPTIONS, {name} must be a number of seconds."
    if url.startswith("sentinel://") and not options.get("master_name"):
        return 'Sentinel needs the name of the master: set BIDE_REDIS_OPTIONS to {"master_name": "NAME"}.'
    return ""
