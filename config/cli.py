"""The `bide` command."""

import importlib
import os
import sys

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    if sys.argv[1:2] == ["check-worker"]:  # run every few seconds, so it does not set Django up
        importlib.import_module("recovery.management.commands.check-worker").Command().run_from_argv(sys.argv)
        return
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that a user's own `config` does not hide this one
    try:
        django.setup()
        execute_from_command_line(sys.argv)
    except ImproperlyConfigured as error:
        sys.exit(str(error))
