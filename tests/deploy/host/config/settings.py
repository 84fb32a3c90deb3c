"""Somebody's own project, set up as docs/how-to/existing-project.md says."""

import json
import os
import ssl
from importlib.util import find_spec

import dj_database_url

SECRET_KEY = "the shop's own"
ALLOWED_HOSTS = ["testserver"]
DATABASES = {
    "default": dj_database_url.parse(os.environ["SHOP_DATABASE"], conn_max_age=600, conn_health_checks=True)
    | {"ATOMIC_REQUESTS": True}
}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
AUTH_USER_MODEL = "shop.Clerk"
ROOT_URLCONF = "config.urls"
STATIC_URL = "/assets/"
CELERY_BROKER_URL = os.environ["SHOP_BROKER"]
CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **json.loads(os.environ["SHOP_CERTIFICATES"])}
CELERY_BROKER_TRANSPORT_OPTIONS = json.loads(os.environ["SHOP_BROKER_OPTIONS"])
INSTALLED_APPS = [
    "unfold",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    *(["django_celery_beat"] if find_spec("django_celery_beat") else []),  # it does not allow Django 6.1
    "ninja",
    "recovery",
    "engagement",
    "humantasks",
    "sync",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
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
EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"

BIDE_URL = "https://shop.example"
BIDE_FLOWS = ["shop.flows"]
