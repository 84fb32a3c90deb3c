"""The `bide` command."""

import importlib
import os
import sys
from contextlib import nullcontext
from importlib.metadata import version

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

from recovery.management.base import explain_database_errors
from recovery.observability.outages import Unavailable

_DJANGO_COMMANDS = (["migrate"], ["createsuperuser"], ["changepassword"])


def main() -> None:
    if sys.argv[1:] in (["--version"], ["version"]):  # Django would give its own
        print(version("bide"))
        return
    if sys.argv[1:2] == ["check-worker"]:  # run every few seconds, so it does not set Django up
        importlib.import_module("recovery.management.commands.check-worker").Command().run_from_argv(sys.argv)
        return
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that a user's own `config` does not hide this one
    try:
        _set_up()
        # Django's own commands need the explanation too, but the user's code keeps its tracebacks.
        with explain_database_errors() if sys.argv[1:2] in _DJANGO_COMMANDS else nullcontext():
            execute_from_command_line(sys.argv)
    except (ImproperlyConfigured, Unavailable) as error:
        sys.exit(str(error))


def _set_up() -> None:
    """`bide up` leaves the flows to the processes that it starts, so that it outlives an error in them."""
    flows = os.environ.pop("BIDE_FLOWS", None) if sys.argv[1:2] == ["up"] else None
    django.setup()
    if flows is not None:
        os.environ["BIDE_FLOWS"] = flows
