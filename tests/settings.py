"""Bide's own settings, pointed at the services that conftest.py starts for this process."""

import os
from secrets import token_hex

from bide._local.processes import free_port

for name in [name for name in os.environ if name.startswith("BIDE_") or name == "EMAIL_URL"]:
    del os.environ[name]

SERVICES = {"postgres_port": free_port(), "redis_port": free_port(), "password": token_hex(16)}
os.environ.update(
    DATABASE_URL="postgres://bide:{password}@127.0.0.1:{postgres_port}/bide".format(**SERVICES),
    REDIS_URL="redis://:{password}@127.0.0.1:{redis_port}/0".format(**SERVICES),
    SECRET_KEY="only-for-tests-and-long-enough-for-any-address",
)

from config.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = [
    "django.contrib.auth.hashers.MD5PasswordHasher",
    "django.contrib.auth.hashers.PBKDF2PasswordHasher",
]
MIDDLEWARE = [
    "tests.support.static.static_files" if name.endswith(".static_files") else name
    for name in MIDDLEWARE  # noqa: F405
]
