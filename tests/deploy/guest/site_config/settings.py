"""A project with an admin of its own. HOST_ADMIN says of which kind, and HOST_BIDE how it adds Bide."""

import os
from importlib.util import find_spec
from pathlib import Path

import dj_database_url

KIND, BIDE = os.environ.get("HOST_ADMIN", "stock"), os.environ.get("HOST_BIDE", "")
SECRET_KEY = "the desk's own"
ALLOWED_HOSTS = ["testserver", "127.0.0.1"]
DATABASES = {"default": dj_database_url.parse(os.environ.get("HOST_DATABASE", "postgres://%2Fnone/none"))}
ROOT_URLCONF = "site_config.urls"
STATIC_URL = "/static/"
CELERY_BROKER_URL = os.environ.get("HOST_BROKER", "redis://127.0.0.1:1")
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    *{"theme": ["theme"], "unfold": ["unfold"]}.get(KIND, os.environ.get("HOST_THEME", "").split()),
    "django.contrib.admin.apps.SimpleAdminConfig" if KIND == "custom" else "django.contrib.admin",
    *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "messages", "sessions", "staticfiles")),
    "desk",
]
if BIDE:
    BIDE_URL, BIDE_FLOWS = "http://127.0.0.1:8000", ["desk"]
    INSTALLED_APPS += ["django.contrib.postgres", "ninja", "recovery", "engagement", "humantasks"]
    INSTALLED_APPS += {"beside": ["bide", "sync"], "no-sync": ["bide"], "shared": ["sync"]}[BIDE]
    if find_spec("django_celery_beat"):  # it does not allow every Django
        INSTALLED_APPS += ["django_celery_beat" if BIDE == "shared" else "bide.beat.Beat"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parents[1] / "overrides"] if KIND in ("overrides", "unfold") else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
if KIND == "overrides":
    INSTALLED_APPS += ["django.forms"]
    FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
if BIDE == "shared":
    from bide.admin import UNFOLD
else:
    UNFOLD = {"SITE_HEADER": "HOST-MARK", "STYLES": ["/HOST-MARK.css"]}
