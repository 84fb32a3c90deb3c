import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import structlog
from django.conf import global_settings
from django.core.exceptions import ImproperlyConfigured

from bide.admin import UNFOLD  # noqa: F401
from config import connection_pool, database_url
from config.auth.security import security_settings
from config.environment import ServiceSettings, load_saved
from config.mail import mail_settings
from recovery.base.conf import NO_DATABASE_HOST, CoreSettings
from recovery.base.hung_connections import GuardedConnection
from recovery.observability.logs import redact_exceptions, renderer

_data = load_saved()
_service = ServiceSettings.read()
_core = CoreSettings.read()
_url = _core.url

SECRET_KEY = os.environ.get("SECRET_KEY", "")
REDIS_URL = os.environ.get("REDIS_URL", "")
globals().update(mail_settings(os.environ.get("EMAIL_URL", ""), _url.host or "localhost"))
globals().update(security_settings(_url, _service.hsts))

# Room for a payload of 1 MiB even when every character is sent escaped.
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 1024 * 1024
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_000  # a task's form may hold long lists

# A socket that cannot exist. With no host, libpq would try whichever PostgreSQL this machine runs.
_NO_DATABASE = f"postgres://%2F{NO_DATABASE_HOST}/unset"


def _database() -> dict[str, Any]:
    """Connections are long-lived, since the deadline trigger limits its NOTIFYs per connection."""
    database = database_url.parse(os.environ.get("DATABASE_URL") or _NO_DATABASE)
    # Outside a transaction a server-side cursor needs its session, which a pooler gives to somebody else.
    database["DISABLE_SERVER_SIDE_CURSORS"] = bool(_core.watch_database_url)
    if os.environ.get("BIDE_PROCESS") == "web":  # under ASGI each request has a new thread
        database["OPTIONS"]["pool"] = {
            "min_size": 2,
            "max_size": _service.web_connections,
            "timeout": 10,
            "connection_class": GuardedConnection,
            **connection_pool.RECONNECTING,
        }
        return database | {"CONN_HEALTH_CHECKS": True}
    return database | {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}


DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "unfold.apps.BasicAppConfig",  # its default one would replace the site that the next line names
    "config.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    *(["django_celery_beat"] if find_spec("django_celery_beat") else []),  # an extra, from Python 3.12
    "ninja",
    "recovery",
    "engagement",
    "humantasks",
    "sync",
    "config",
]
MIDDLEWARE = [
    "config.middleware.edge",
    "django.middleware.security.SecurityMiddleware",
    "config.middleware.static_files",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
]
ROOT_URLCONF = BIDE_SERVICE_URLCONF = "config.urls"  # see recovery.base.links
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parent / "overrides"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "config.auth.oidc.sign_in_context",
            ]
        },
    }
]
CSRF_FAILURE_VIEW = "config.error_pages.csrf_failure"
LOGIN_URL = "inbox:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]

USE_TZ = True
# Bide's own catalogues are named too, or the admin's would go first wherever both have a word.
LOCALE_PATHS = [*filter(None, [_service.locale]), Path(__file__).parents[1] / "humantasks" / "locale"]
FORMAT_MODULE_PATH = "config.formats"
TIME_ZONE = _service.time_zone

MEDIA_ROOT = _service.files or _data.absolute() / "files"
if _service.files_bucket:  # boto3 reads the endpoint and the credentials from its own AWS_* variables
    try:
        from boto3.s3.transfer import TransferConfig
    except ImportError:
        raise ImproperlyConfigured("BIDE_FILES_BUCKET needs the extra bide[s3].") from None
    # With threads, each transfer holds about 150 MB of parts in memory.
    _transfers = TransferConfig(use_threads=False)  # type: ignore[no-untyped-call]
    _bucket = {"bucket_name": _service.files_bucket, "transfer_config": _transfers}
    STORAGES = global_settings.STORAGES | {
        "default": {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": _bucket}
    }
STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True  # straight from the packages, with no collectstatic

_SHARED_PROCESSORS: list[Any] = [
    structlog.contextvars.merge_contextvars,
    structlog.stdlib.add_log_level,
    structlog.processors.TimeStamper(fmt="iso"),
    redact_exceptions,
]
structlog.configure(
    processors=[
        structlog.stdlib.filter_by_level,
        *_SHARED_PROCESSORS,
        structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
    ],
    logger_factory=structlog.stdlib.LoggerFactory(),
)
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "()": structlog.stdlib.ProcessorFormatter,
            "processor": renderer(),
            "foreign_pre_chain": _SHARED_PROCESSORS,
        }
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": _service.log_level},
    "loggers": {
        "celery": {"level": "WARNING"},  # at INFO it writes two lines for each deadline
        "django.db.backends": {"level": "INFO"},  # at DEBUG it writes SQL parameters
        "django.request": {"level": "ERROR"},
        "msal": {"level": "WARNING"},
        "urllib3": {"level": "ERROR"},  # below that it writes whole URLs, which can be secrets
    },
}
