"""Setting Django up for a plain script."""

import os

import django
from django.apps import apps


def set_up() -> None:
    """Use Bide's own settings, unless the script has named others."""
    if not apps.models_ready:
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
        django.setup()
